//go:build integration && linux

package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// miniature commits a module of this name in which each program only prints its version, and
// so links in a moment. It returns the repository and the commit.
func miniature(t *testing.T) (dir, commit string) {
	t.Helper()
	dir = t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "internal/version"), os.DirFS("../internal/version")))
	write(t, filepath.Join(dir, ".gitattributes"), read(t, "../.gitattributes"))
	write(t, filepath.Join(dir, "go.mod"), []byte("module github.com/leasedhq/leased\n\ngo 1.26\n"))
	for _, program := range []string{"leased", "leasectl"} {
		write(t, filepath.Join(dir, "cmd", program, "main.go"), []byte(`package main
import ("os"; "github.com/leasedhq/leased/internal/version")
func main() { os.Stdout.WriteString(version.Current().String()) }
`))
	}
	run(t, dir, "git", "init", "--quiet")
	commitAll(t, dir)
	return dir, string(run(t, dir, "git", "rev-parse", "HEAD"))[:12]
}

func commitAll(t *testing.T, dir string) {
	t.Helper()
	run(t, dir, "git", "add", ".")
	run(t, dir, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "--message", "Add the files")
}

func expectVersion(t *testing.T, got []byte, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^" + pattern + "$").Match(got) {
		t.Errorf("the version is %q, want %s", got, pattern)
	}
}

func TestABuildFromACloneOrAnArchiveNamesItsCommit(t *testing.T) {
	t.Parallel()
	clone, commit := miniature(t)
	fromArchive := func() []byte {
		dir := t.TempDir()
		run(t, clone, "git", "archive", "--output", filepath.Join(dir, "source.tar"), "HEAD")
		run(t, dir, "tar", "-xf", "source.tar")
		return run(t, dir, "go", "run", "./cmd/leased")
	}
	expectVersion(t, run(t, clone, "go", "run", "-buildvcs=false", "./cmd/leased"), `unknown \(.*\)`)
	expectVersion(t, run(t, clone, "go", "run", "-buildvcs=true", "./cmd/leased"), `0\.0\.0-\d{14}-`+commit)
	expectVersion(t, fromArchive(), commit)
	run(t, clone, "git", "tag", "v1.2.0")
	expectVersion(t, fromArchive(), `1\.2\.0 \(commit `+commit+`\)`)
}

func TestTheDockerfileCommandsNameTheCommit(t *testing.T) {
	t.Parallel()
	context, commit := miniature(t)
	// Like most of the repository, this file is committed but left out of the context.
	must(t, os.Remove(filepath.Join(context, ".gitattributes")))
	if !strings.Contains(string(read(t, "../.dockerignore")), "\n!.git\n") {
		t.Error("the context lacks .git")
	}
	out := t.TempDir()
	_, afterCopy, _ := strings.Cut(string(read(t, "../Dockerfile")), "\nCOPY . .\n")
	commands := regexp.MustCompile(`(?m)^RUN ((?:.*\\\n)*.*)`).FindAllStringSubmatch(afterCopy, -1)
	build := func(version string) []byte {
		for _, command := range commands {
			script := strings.ReplaceAll(command[1], "/out/", out+"/")
			run(t, context, "env", "GOFLAGS=-buildvcs=auto", "VERSION="+version, "sh", "-c", script)
		}
		return run(t, out, "./leased")
	}
	expectVersion(t, build(""), `0\.0\.0-\d{14}-`+commit)
	expectVersion(t, build("1.2.0"), `1\.2\.0 \(commit `+commit+`\)`)
}
