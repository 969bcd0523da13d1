package localmongo

import "testing"

func TestEachDistributionGetsItsOwnBuildOrNone(t *testing.T) {
	const (
		oracle8 = "ID=\"ol\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"8.10\"\n"
		oracle9 = "ID=\"ol\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"9.4\"\n"
		centos7 = "ID=\"centos\"\nID_LIKE=\"rhel fedora\"\nVERSION_ID=\"7\"\n"
		sles15  = "ID=\"sles\"\nID_LIKE=\"suse\"\nVERSION_ID=\"15.6\"\n"
		amazon2 = "ID=\"amzn\"\nID_LIKE=\"centos rhel fedora\"\nVERSION_ID=\"2\"\n"
	)
	for _, c := range []struct{ version, processor, release, want string }{
		{"8.0.23", "amd64", oracle8, "x86_64-rhel8"},
		{"8.0.23", "arm64", oracle9, "aarch64-rhel93"},
		{"7.0.34", "amd64", oracle9, "x86_64-rhel90"},
		{"7.0.34", "amd64", centos7, "x86_64-rhel70"},
		{"8.0.23", "amd64", centos7, ""},
		{"8.0.23", "amd64", "ID=fedora\nVERSION_ID=42\n", "x86_64-rhel93"},
		{"8.0.23", "amd64", sles15, "x86_64-suse15"},
		{"8.0.23", "arm64", sles15, ""},
		{"8.0.23", "amd64", "ID=\"sles\"\nID_LIKE=\"suse\"\nVERSION_ID=\"12.5\"\n", ""},
		{"8.0.23", "amd64", "ID=\"opensuse-leap\"\nID_LIKE=\"suse opensuse\"\nVERSION_ID=\"15.6\"\n", "x86_64-suse15"},
		{"7.0.34", "arm64", amazon2, "aarch64-amazon2"},
		{"8.0.23", "amd64", amazon2, ""},
		{"8.0.23", "amd64", "ID=\"amzn\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"2023\"\n", "x86_64-amazon2023"},
		{"8.0.23", "amd64", "ID=linuxmint\nID_LIKE=ubuntu\nVERSION_ID=\"20.3\"\nUBUNTU_CODENAME=focal\n", "x86_64-ubuntu2004"},
		{"8.0.23", "amd64", "ID=linuxmint\nID_LIKE=ubuntu\nVERSION_ID=\"21.3\"\nUBUNTU_CODENAME=jammy\n", "x86_64-ubuntu2204"},
		{"8.0.23", "amd64", "ID=linuxmint\nID_LIKE=debian\nVERSION_ID=\"5\"\nDEBIAN_CODENAME=bullseye\n", "x86_64-ubuntu2004"},
		{"8.0.23", "amd64", "ID=ubuntu\nVERSION_ID=\"20.04\"\nUBUNTU_CODENAME=focal\n", "x86_64-ubuntu2004"},
		{"8.0.23", "amd64", "ID=debian\nVERSION_ID=\"11\"\nVERSION_CODENAME=bullseye\n", "x86_64-ubuntu2004"},
	} {
		got, err := archiveName(c.version, "linux", c.processor, c.release)
		switch {
		case c.want == "" && err == nil:
			t.Errorf("%+v: got %q, though MongoDB has no such build", c, got)
		case c.want != "" && got != "linux/mongodb-linux-"+c.want+"-"+c.version+".tgz":
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
