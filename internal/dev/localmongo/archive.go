package localmongo

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	// downloadTimeout ends a download that has stalled. It lets about 100 MB through
	// at 1 Mbit/s.
	downloadTimeout = 20 * time.Minute
	// maxArchiveBytes is several times the size of any release, packed or not.
	maxArchiveBytes = 1 << 30
)

func officialArchives() source {
	return source{name: "MongoDB's download site", install: func(ctx context.Context, i installation) (string, error) {
		release, _ := os.ReadFile("/etc/os-release")
		name, err := archiveName(i.version, runtime.GOOS, runtime.GOARCH, string(release))
		if err != nil {
			return "", err
		}
		return installArchive(ctx, "https://fastdl.mongodb.org/"+name, i)
	}}
}

// installArchive unpacks nothing until the whole archive matches the SHA-256 that is
// published beside it. That catches damage; trust in the publisher rests on TLS.
func installArchive(ctx context.Context, url string, i installation) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	var published bytes.Buffer
	if err := download(ctx, url+".sha256", &published, 1024, io.Discard); err != nil {
		return "", err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")
	if digest, err := hex.DecodeString(want); err != nil || len(digest) != sha256.Size {
		return "", fmt.Errorf("%s.sha256 does not hold a checksum", url)
	}

	if err := os.MkdirAll(filepath.Join(i.dir, "bin"), 0o750); err != nil {
		return "", err
	}
	archive, err := os.Create(filepath.Join(i.dir, "download.tgz"))
	if err != nil {
		return "", err
	}
	defer func() {
		_ = archive.Close()
		_ = os.Remove(archive.Name())
	}()
	hash := sha256.New()
	if err := download(ctx, url, io.MultiWriter(archive, hash), maxArchiveBytes, i.progress); err != nil {
		return "", err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return "", fmt.Errorf("the checksum of %s is %s, but %s was published", url, got, want)
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	if err := unpack(archive, filepath.Join(i.dir, "bin")); err != nil {
		return "", fmt.Errorf("unpack %s: %w", url, err)
	}
	return filepath.Join("bin", "mongod"), nil
}

func download(ctx context.Context, url string, target io.Writer, limit int64, progress io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	meter := &meter{progress: progress, total: response.ContentLength}
	if _, err := io.Copy(io.MultiWriter(target, meter), http.MaxBytesReader(nil, response.Body, limit)); err != nil {
		return fmt.Errorf("get %s: %w", url, err)
	}
	return nil
}

// meter reports each tenth of a download.
type meter struct {
	progress    io.Writer
	done, total int64
}

func (m *meter) Write(data []byte) (int, error) {
	before := m.done
	m.done += int64(len(data))
	if m.total > 0 && m.done*10/m.total > before*10/m.total {
		_, _ = fmt.Fprintf(m.progress, "  %d%% of %d MB\n", m.done*100/m.total, m.total/1e6)
	}
	return len(data), nil
}

// unpack takes the two servers out of an archive. No path in the archive decides
// where anything is written.
func unpack(archive io.Reader, dir string) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	entries := tar.NewReader(io.LimitReader(unzipped, maxArchiveBytes))
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Base(header.Name)
		if header.Typeflag != tar.TypeReg || (name != "mongod" && name != "mongos") {
			continue
		}
		program, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o750)
		if err != nil {
			return err
		}
		_, err = io.Copy(program, entries)
		if err := errors.Join(err, program.Close()); err != nil {
			return err
		}
	}
}
