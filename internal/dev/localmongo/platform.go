package localmongo

import (
	"cmp"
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
			distribution := parseOSRelease(osRelease)
			build := distribution.build(version, processor)
			if build == "" {
				return "", fmt.Errorf("MongoDB publishes no %s for %s %d on %s", version, distribution.id, distribution.major, processor)
			}
			return fmt.Sprintf("linux/mongodb-linux-%s-%s-%s.tgz", cpu, build, version), nil
		}
	}
	return "", fmt.Errorf("no archive is known for %s/%s", system, processor)
}

type distribution struct {
	id    string
	like  []string
	major int
	// base is the code name of the Ubuntu or Debian release that it is, or is made from.
	base string
}

func parseOSRelease(text string) distribution {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = strings.Trim(value, `"'`)
	}
	majorText, _, _ := strings.Cut(fields["VERSION_ID"], ".")
	major, _ := strconv.Atoi(majorText)
	return distribution{
		id:    fields["ID"],
		like:  strings.Fields(fields["ID_LIKE"]),
		major: major,
		base:  cmp.Or(fields["UBUNTU_CODENAME"], fields["DEBIAN_CODENAME"], fields["VERSION_CODENAME"]),
	}
}

// build names the build whose OpenSSL and C library the distribution has. It is empty
// if MongoDB publishes none.
func (d distribution) build(version, processor string) string {
	version7 := strings.HasPrefix(version, "7.")
	intel := processor == "amd64"
	// Oracle Linux, "ol", says only that it is like Fedora.
	redHat := d.id == "rhel" || d.id == "ol" || slices.Contains(d.like, "rhel")
	suse := d.id == "sles" || slices.Contains(d.like, "suse")

	switch {
	case d.id == "amzn" && d.major == 2:
		return onlyIf(version7, "amazon2")
	case d.id == "amzn":
		return "amazon2023"
	case redHat && d.major == 7:
		return onlyIf(version7 && intel, "rhel70")
	case redHat && d.major == 8:
		return "rhel8"
	case (redHat || d.id == "fedora") && version7:
		return "rhel90"
	case redHat || d.id == "fedora":
		return "rhel93"
	case suse && d.major == 12:
		return onlyIf(version7 && intel, "suse12")
	case suse && d.major == 15:
		return onlyIf(intel, "suse15")
	case d.base == "focal", d.base == "bullseye":
		return "ubuntu2004"
	case d.id == "debian" && intel:
		return "debian12"
	default:
		// It needs only OpenSSL 3 and glibc 2.35, which most current systems have.
		return "ubuntu2204"
	}
}

func onlyIf(published bool, build string) string {
	if !published {
		return ""
	}
	return build
}
