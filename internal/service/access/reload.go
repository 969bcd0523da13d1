package access

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
)

// maxFileBytes is far above any real auth file or certificate bundle.
const maxFileBytes = 4 << 20

// reloadable is a value parsed from files, and parsed again when they change.
// It compares contents, because times and inodes miss the ways in which editors
// and Kubernetes replace a file. Only current and stale are safe to call concurrently.
type reloadable[T any] struct {
	// flag names the files for people.
	flag  string
	paths []string
	parse func(contents [][]byte) (T, error)

	value atomic.Pointer[T]
	// failing is set while the files hold something that could not be put in force.
	failing atomic.Bool
	// seen is the last reading, and tried the last one that was acted on.
	seen, tried reading
}

type reading struct {
	contents [][]byte
	err      error
}

func load[T any](flag string, paths []string, parse func([][]byte) (T, error)) (*reloadable[T], error) {
	r := &reloadable[T]{flag: flag, paths: paths, parse: parse}
	r.seen = read(paths)
	if err := r.apply(r.seen); err != nil {
		return nil, fmt.Errorf("%s %s: %w", flag, paths[0], err)
	}
	return r, nil
}

func (r *reloadable[T]) current() T { return *r.value.Load() }

func (r *reloadable[T]) stale() bool { return r.failing.Load() }

// poll acts on a change once it has read the same twice, so that it takes
// neither half a file nor a new certificate with the old key.
func (r *reloadable[T]) poll(logger *slog.Logger) {
	before := r.seen
	r.seen = read(r.paths)
	if !r.seen.equal(before) || r.seen.equal(r.tried) {
		return
	}
	err := r.apply(r.seen)
	r.failing.Store(err != nil)
	if err != nil {
		logger.Error("reload failed; the previous version stays in force", "flag", r.flag, "path", r.paths[0], "error", err)
		return
	}
	logger.Info("reloaded", "flag", r.flag, "path", r.paths[0])
}

func (r *reloadable[T]) apply(files reading) error {
	r.tried = files
	if files.err != nil {
		return files.err
	}
	value, err := r.parse(files.contents)
	if err == nil {
		r.value.Store(&value)
	}
	return err
}

func (r reading) equal(other reading) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) && slices.EqualFunc(r.contents, other.contents, bytes.Equal)
}

func read(paths []string) reading {
	var files reading
	for _, path := range paths {
		content, err := readFile(path)
		if err != nil {
			return reading{err: err}
		}
		files.contents = append(files.contents, content)
	}
	return files
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would block, and it could not be read a second time.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return bytes.TrimPrefix(content, []byte("\xef\xbb\xbf")), err
}
