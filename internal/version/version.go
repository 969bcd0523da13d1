// Package version says which build of leased is running.
//
// It asks, in order: the linker flags of a release or an image, the stamp that
// `git archive` leaves, and what Go recorded of the clone or the module. It never guesses.
package version

import (
	"cmp"
	_ "embed"
	"runtime/debug"
	"strings"
)

const (
	module  = "github.com/leasedhq/leased"
	unknown = "unknown"
	// shortCommit is as many digits as Go puts in a pseudo-version.
	shortCommit = 12
	dirty       = "+dirty"
)

// The linker sets these, with -X.
var linkedVersion, linkedCommit string

// archived holds placeholders, which `git archive` replaces with the commit and its nearest tag.
//
//go:embed archived.txt
var archived string

// Build names the source that a program was built from.
type Build struct {
	// Version is a release such as "1.2.0", or else names a commit, or else is "unknown".
	Version string
	// Commit is empty if it is not known. It ends in "+dirty" if there were uncommitted changes.
	Commit string
}

// Current returns the build of the running program.
func Current() Build {
	info, _ := debug.ReadBuildInfo()
	return choose(Build{Version: linkedVersion, Commit: linkedCommit}, fromArchive(archived), fromGo(info))
}

// String is the build as people are shown it.
func (b Build) String() string {
	switch {
	case b.Version == unknown:
		return "unknown (no version was recorded: build in a git clone, with -buildvcs=true)"
	case strings.Contains(b.Version, b.Commit):
		return b.Version
	default:
		return b.Version + " (commit " + b.Commit + ")"
	}
}

// choose takes each field from the first source that has it. An archive comes before Go's
// record, which would describe any unrelated repository that the archive was unpacked in.
func choose(linked, archive, recorded Build) Build {
	source := cmp.Or(archive, recorded)
	commit := cmp.Or(linked.Commit, source.Commit)
	version := cmp.Or(linked.Version, source.Version, commit, unknown)
	return Build{Version: strings.TrimPrefix(version, "v"), Commit: commit}
}

func fromArchive(stamp string) Build {
	commit, described, _ := strings.Cut(strings.TrimSpace(stamp), " ")
	if strings.HasPrefix(commit, "$") {
		return Build{}
	}
	// Before 2.35, git leaves this placeholder as it is.
	if strings.HasPrefix(described, "%") {
		described = ""
	}
	return Build{Version: described, Commit: shorten(commit)}
}

func fromGo(info *debug.BuildInfo) Build {
	if info == nil {
		return Build{}
	}
	// In a program that imports the server, the main module and the commit are that program's.
	for _, dependency := range info.Deps {
		if dependency.Path == module {
			return Build{Version: versionOf(dependency)}
		}
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	commit := shorten(settings["vcs.revision"])
	if commit != "" && settings["vcs.modified"] == "true" {
		commit += dirty
	}
	return Build{Version: versionOf(&info.Main), Commit: commit}
}

func versionOf(recorded *debug.Module) string {
	version := cmp.Or(recorded.Replace, recorded).Version
	if version == "(devel)" {
		return ""
	}
	return version
}

func shorten(commit string) string { return commit[:min(len(commit), shortCommit)] }
