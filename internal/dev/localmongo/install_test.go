//go:build unix

package localmongo

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const program = "#!/bin/sh\nexit 0\n"

func pack(t *testing.T, files map[string]string) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	for name, content := range files {
		if err := entries.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(entries, content)
	}
	_, _ = entries.Close(), zipped.Close()
	return archive.Bytes()
}

func checksum(archive []byte) string { return fmt.Sprintf("%x  mongodb.tgz\n", sha256.Sum256(archive)) }

// site serves an archive and its checksum on loopback, and counts the downloads.
func site(t *testing.T, archive []byte, published string) ([]source, *atomic.Int32) {
	t.Helper()
	var downloads atomic.Int32
	routes := http.NewServeMux()
	routes.HandleFunc("/mongodb.tgz", func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(archive)
	})
	if published != "" {
		routes.HandleFunc("/mongodb.tgz.sha256", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, published) })
	}
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return []source{{name: "the test's site", install: func(ctx context.Context, i installation) (string, error) {
		return installArchive(ctx, server.URL+"/mongodb.tgz", i)
	}}}, &downloads
}

func newInstallation(t *testing.T, progress io.Writer) installation {
	return installation{version: "8.0.0", dir: filepath.Join(t.TempDir(), "mongodb"), progress: progress}
}

func writeProgram(t *testing.T, path, script string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// These tests run programs that they have just written, so they are not parallel: a
// process forked by another test could still hold such a file open for writing.

func TestAnArchiveReplacesAnInterruptedInstallation(t *testing.T) {
	archive := pack(t, map[string]string{"m/bin/mongod": program, "m/bin/mongos": program, "../../stray": "x"})
	sources, _ := site(t, archive, checksum(archive))
	var progress strings.Builder
	job := newInstallation(t, &progress)
	writeProgram(t, filepath.Join(job.dir, "bin", "mongod"), "half of a progr")

	path, err := job.ensure(t.Context(), sources)
	if err != nil {
		t.Fatal(err)
	}
	if content, _ := os.ReadFile(path); string(content) != program {
		t.Errorf("%s holds %q", path, content)
	}
	if files, _ := filepath.Glob(filepath.Join(job.dir, "bin", "*")); len(files) != 2 {
		t.Errorf("unpacked %v", files)
	}
	if !strings.Contains(progress.String(), "100%") {
		t.Errorf("progress was %q", &progress)
	}
}

func TestParallelInstallationsDownloadOnce(t *testing.T) {
	archive := pack(t, map[string]string{"m/bin/mongod": program})
	sources, downloads := site(t, archive, checksum(archive))
	job := newInstallation(t, io.Discard)
	var installing sync.WaitGroup
	for range 4 {
		installing.Go(func() {
			if _, err := job.ensure(t.Context(), sources); err != nil {
				t.Error(err)
			}
		})
	}
	installing.Wait()
	if downloads.Load() != 1 {
		t.Errorf("%d downloads", downloads.Load())
	}
}

func TestABadArchiveInstallsNothingAndNamesTheOptions(t *testing.T) {
	good := pack(t, map[string]string{"m/bin/mongod": program})
	broken := pack(t, map[string]string{"m/bin/mongod": "#!/bin/sh\necho libssl is missing; exit 1\n"})
	for want, served := range map[string]struct {
		archive   []byte
		published string
	}{
		"was published":            {good[:len(good)-1], checksum(good)},
		"404":                      {good, ""},
		"does not hold a checksum": {good, "<html>"},
		"libssl is missing":        {broken, checksum(broken)},
	} {
		sources, _ := site(t, served.archive, served.published)
		job := newInstallation(t, io.Discard)
		_, err := job.ensure(t.Context(), sources)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "LEASED_MONGOD") {
			t.Errorf("want %q and the options, got %v", want, err)
		}
		if _, err := os.Stat(job.dir); !os.IsNotExist(err) {
			t.Errorf("%s: the directory is still there: %v", want, err)
		}
	}
}

func TestTheNextInstallerIsTriedWhenOneFails(t *testing.T) {
	tools := t.TempDir()
	t.Setenv("PATH", tools)
	writeProgram(t, filepath.Join(tools, "micromamba"), "#!/bin/sh\necho no network; exit 1\n")
	writeProgram(t, filepath.Join(tools, "conda"), fmt.Sprintf("#!/bin/sh\nPATH=/usr/bin:/bin; mkdir -p \"$5/bin\"; cp '%s' \"$5/bin/mongod\"; echo \"$@\" >\"$5/asked\"\n",
		writeProgram(t, filepath.Join(tools, "payload"), program)))
	job := newInstallation(t, io.Discard)
	if _, err := job.ensure(t.Context(), condaSources()[:1]); err == nil || !strings.Contains(err.Error(), "no network") {
		t.Errorf("the installer's complaint is not in %v", err)
	}
	if _, err := job.ensure(t.Context(), condaSources()); err != nil {
		t.Fatal(err)
	}
	if asked, _ := os.ReadFile(filepath.Join(job.dir, "asked")); !strings.Contains(string(asked), "--override-channels --channel conda-forge mongodb==8.0.0") {
		t.Errorf("conda was asked %q", asked)
	}
}

func TestFindPrefersTheVariableThenPathThenTheCache(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	t.Setenv("PATH", filepath.Join(home, "path"))
	t.Setenv("LEASED_MONGOD", "")
	finds := func(want string) {
		t.Helper()
		if got, err := Find(t.Context(), nil); got != want {
			t.Fatalf("found %q (%v), want %s", got, err, want)
		}
	}
	cache, _ := os.UserCacheDir()
	installed := filepath.Join(cache, "leased", "mongodb-"+pinnedVersion)
	writeProgram(t, filepath.Join(installed, markerFile), "bin/mongod")
	finds(writeProgram(t, filepath.Join(installed, "bin", "mongod"), program))
	finds(writeProgram(t, filepath.Join(home, "path", "mongod"), program))
	named := writeProgram(t, filepath.Join(home, "named"), program)
	t.Setenv("LEASED_MONGOD", named)
	finds(named)

	t.Setenv("LEASED_MONGOD", home)
	if _, err := Find(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "LEASED_MONGOD") {
		t.Errorf("a variable that names a directory gave %v", err)
	}
}

func TestArchiveNames(t *testing.T) {
	for _, c := range []struct{ system, processor, release, want string }{
		{"darwin", "arm64", "", "osx/mongodb-macos-arm64-8.0.0.tgz"},
		{"linux", "amd64", "ID=debian\nVERSION_ID=\"12\"\n", "linux/mongodb-linux-x86_64-debian12-8.0.0.tgz"},
		{"linux", "arm64", "ID=debian\nVERSION_ID=\"12\"\n", "linux/mongodb-linux-aarch64-ubuntu2204-8.0.0.tgz"},
		{"linux", "amd64", "ID=\"rocky\"\nID_LIKE=\"rhel centos\"\nVERSION_ID=\"8.10\"\n", "linux/mongodb-linux-x86_64-rhel8-8.0.0.tgz"},
		{"windows", "amd64", "", ""},
	} {
		if got, err := archiveName("8.0.0", c.system, c.processor, c.release); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
