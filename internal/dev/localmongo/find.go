package localmongo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// pinnedVersion is what Find installs.
const pinnedVersion = "8.0.23"

// markerFile is written last and holds the path of mongod within an installation.
// A directory without it is what an interrupted installation left.
const markerFile = "leased-installed"

// Find returns the path of a mongod: the one that LEASED_MONGOD names, else the one
// on PATH, else a pinned version from the user's cache, which it installs if need
// be. progress may be nil.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	if named := os.Getenv("LEASED_MONGOD"); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", fmt.Errorf("LEASED_MONGOD must name the mongod program: %w", err)
		}
		return filepath.Abs(path)
	}
	if path, err := exec.LookPath("mongod"); err == nil {
		return path, nil
	}
	return Install(ctx, pinnedVersion, progress)
}

// Install returns the path of mongod in the given version, such as 7.0.34, and puts
// it in the user's cache first if it is not there. mongos lies beside it. Processes
// that call it together install once. progress may be nil.
func Install(ctx context.Context, version string, progress io.Writer) (string, error) {
	if !regexp.MustCompile(`^\d+\.\d+\.\d+$`).MatchString(version) {
		return "", fmt.Errorf("%q is not a MongoDB version such as %s", version, pinnedVersion)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("nowhere to install MongoDB (%w): set LEASED_MONGOD to the path of a mongod", err)
	}
	if progress == nil {
		progress = io.Discard
	}
	job := installation{version: version, dir: filepath.Join(cache, "leased", "mongodb-"+version), progress: progress}
	return job.ensure(ctx, append(condaSources(), officialArchives()))
}

// installation is one version's place in the cache.
type installation struct {
	version, dir string
	progress     io.Writer
}

// source is one way to get MongoDB. It fills the installation's directory, which
// does not exist yet, and returns the path of mongod within it.
type source struct {
	name    string
	install func(context.Context, installation) (string, error)
}

func (i installation) say(format string, arguments ...any) {
	_, _ = fmt.Fprintf(i.progress, format+"\n", arguments...)
}

func (i installation) installed() (string, bool) {
	relative, err := os.ReadFile(filepath.Join(i.dir, markerFile))
	if err != nil {
		return "", false
	}
	path, err := exec.LookPath(filepath.Join(i.dir, string(relative)))
	return path, err == nil
}

func (i installation) ensure(ctx context.Context, sources []source) (string, error) {
	if path, ok := i.installed(); ok {
		return path, nil
	}
	lock, err := i.lock(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot install MongoDB in %s (%w): set LEASED_MONGOD to the path of a mongod", i.dir, err)
	}
	defer func() { _ = lock.Unlock() }()
	if path, ok := i.installed(); ok {
		return path, nil
	}

	var failures strings.Builder
	for _, source := range sources {
		i.say("Installing MongoDB %s from %s into %s. This happens once.", i.version, source.name, i.dir)
		path, err := i.attempt(ctx, source)
		if err == nil {
			i.say("Installed %s", path)
			return path, nil
		}
		_ = os.RemoveAll(i.dir)
		if ctx.Err() != nil {
			return "", fmt.Errorf("install MongoDB: %w", ctx.Err())
		}
		fmt.Fprintf(&failures, "  %s: %v\n", source.name, err)
	}
	return "", fmt.Errorf(`cannot install MongoDB %s
%sDo one of these:
  set LEASED_MONGOD to the path of a mongod, version 7.0 or later
  put mongod on PATH (https://www.mongodb.com/try/download/community)
  put micromamba, mamba or conda on PATH, and run this again`, i.version, &failures)
}

func (i installation) lock(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(i.dir), 0o750); err != nil {
		return nil, err
	}
	lock := flock.New(i.dir + ".lock")
	locked, err := lock.TryLock()
	if err == nil && !locked {
		i.say("Waiting for another process to install MongoDB %s.", i.version)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	return lock, err
}

func (i installation) attempt(ctx context.Context, source source) (string, error) {
	if err := os.RemoveAll(i.dir); err != nil {
		return "", err
	}
	relative, err := source.install(ctx, i)
	if err != nil {
		return "", err
	}
	// A build for another system or processor unpacks well and fails only here.
	path := filepath.Join(i.dir, relative)
	trial := exec.CommandContext(ctx, path, "--version")
	trial.Env = Environment()
	if output, err := trial.CombinedOutput(); err != nil {
		return "", fmt.Errorf("its mongod does not run here: %w", withOutput(err, output))
	}
	return path, os.WriteFile(filepath.Join(i.dir, markerFile), []byte(relative), 0o600)
}

// withOutput adds the last lines that a failed program printed to its error.
func withOutput(err error, output []byte) error {
	text := strings.TrimSpace(string(output))
	if text == "" {
		return err
	}
	lines := strings.Split(text, "\n")
	return errors.Join(err, errors.New("    "+strings.Join(lines[max(0, len(lines)-5):], "\n    ")))
}
