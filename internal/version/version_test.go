package version

import (
	"runtime/debug"
	"testing"
)

func TestEachSourceNamesTheBuild(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	const pseudo = "0.0.0-20260102030405-0123456789ab"
	clone := func(version, modified string) *debug.BuildInfo {
		return &debug.BuildInfo{
			Main:     debug.Module{Path: module, Version: version},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: commit}, {Key: "vcs.modified", Value: modified}},
		}
	}
	importer := func(replacement *debug.Module) *debug.BuildInfo {
		info := clone("v9.0.0", "false")
		info.Main.Path = "example.com/bank"
		info.Deps = []*debug.Module{{Path: module, Version: "v1.2.0", Replace: replacement}}
		return info
	}
	nothing := Build{Version: unknown}.String()
	for name, test := range map[string]struct {
		linked  Build
		archive string
		info    *debug.BuildInfo
		want    string
	}{
		"no record":                  {want: nothing},
		"go run":                     {info: &debug.BuildInfo{Main: debug.Module{Path: module, Version: "(devel)"}}, want: nothing},
		"go install of a version":    {info: &debug.BuildInfo{Main: debug.Module{Path: module, Version: "v1.2.0"}}, want: "1.2.0"},
		"a clone":                    {info: clone("v"+pseudo, "false"), want: pseudo},
		"a changed clone":            {info: clone("v"+pseudo+"+dirty", "true"), want: pseudo + "+dirty"},
		"a tagged clone":             {info: clone("v1.2.0", "false"), want: "1.2.0 (commit 0123456789ab)"},
		"a commit alone":             {info: clone("(devel)", "true"), want: "0123456789ab+dirty"},
		"a release":                  {linked: Build{"1.3.0", "fedcba987654"}, info: clone("v1.2.0", "false"), want: "1.3.0 (commit fedcba987654)"},
		"an image with a version":    {linked: Build{Version: "1.3.0"}, info: clone("v"+pseudo, "false"), want: "1.3.0 (commit 0123456789ab)"},
		"an archive from an old git": {archive: commit + " %(describe:tags=true)\n", want: "0123456789ab"},
		"an archive in a repository": {archive: "fedcba9876543210 \n", info: clone("v9.0.0", "true"), want: "fedcba987654"},
		"an importer":                {info: importer(nil), want: "1.2.0"},
		"an importer of a directory": {info: importer(&debug.Module{Path: "../leased", Version: "(devel)"}), want: nothing},
	} {
		got := choose(test.linked, fromArchive(test.archive), fromGo(test.info)).String()
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
