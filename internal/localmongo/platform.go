package localmongo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// archiveName is the path of MongoDB's own build for a platform. osRelease is the
// text of /etc/os-release.
func archiveName(version, system, processor, osRelease string) (string, error) {
	switch system {
	case "darwin":
		if cpu, ok := map[string]string{"amd64": "x86_64", "arm64": "arm64"}[processor]; ok {
			return fmt.Sprintf("osx/mongodb-macos-%s-%s.tgz", cpu, version), nil
		}
	case "linux":
		if cpu, ok := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[processor]; ok {
			return fmt.Sprintf("linux/mongodb-linux-%s-%s-%s.tgz", cpu, linuxBuild(processor, osRelease), version), nil
		}
	}
	return "", fmt.Errorf("no archive is known for %s/%s", system, processor)
}

// linuxBuild picks the build whose OpenSSL and C library the distribution has.
func linuxBuild(processor, osRelease string) string {
	fields := map[string]string{}
	for line := range strings.Lines(osRelease) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = strings.Trim(value, `"'`)
	}
	id := fields["ID"]
	majorText, _, _ := strings.Cut(fields["VERSION_ID"], ".")
	major, _ := strconv.Atoi(majorText)
	likeRedHat := id == "rhel" || slices.Contains(strings.Fields(fields["ID_LIKE"]), "rhel")

	switch {
	case id == "amzn":
		return "amazon2023"
	case likeRedHat && major == 8:
		return "rhel8"
	case likeRedHat || id == "fedora":
		return "rhel93"
	case id == "debian" && major == 11, id == "ubuntu" && major == 20:
		return "ubuntu2004"
	case id == "debian" && processor == "amd64":
		return "debian12"
	default:
		// It needs only OpenSSL 3 and glibc 2.35, which most current systems have.
		return "ubuntu2204"
	}
}
