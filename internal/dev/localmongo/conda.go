package localmongo

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/leasedhq/leased/internal/dev/tether"
)

// progressInterval is how often a long installation shows that it is alive.
const progressInterval = 5 * time.Second

// condaSources has an entry for each conda-compatible installer on PATH, quickest first.
func condaSources() []source {
	var sources []source
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if program, err := exec.LookPath(name); err == nil {
			sources = append(sources, source{
				name:    "conda-forge with " + name,
				install: func(ctx context.Context, i installation) (string, error) { return installWithConda(ctx, program, i) },
			})
		}
	}
	return sources
}

func installWithConda(ctx context.Context, program string, i installation) (string, error) {
	var output bytes.Buffer
	command := exec.CommandContext(ctx, program, "create", "--yes", "--quiet", "--prefix", i.dir,
		"--override-channels", "--channel", "conda-forge", "mongodb=="+i.version)
	command.Stdout, command.Stderr = &output, &output
	command.WaitDelay = time.Second
	// An installer that outlived this process would go on writing without the lock.
	child, err := tether.Start(command)
	if err != nil {
		return "", err
	}
	for start, running := time.Now(), true; running; {
		select {
		case <-child.Done():
			running = false
		case <-time.After(progressInterval):
			i.say("  still installing after %s", time.Since(start).Round(time.Second))
		}
	}
	if err := child.Wait(); err != nil {
		return "", withOutput(err, output.Bytes())
	}
	if runtime.GOOS == "windows" {
		return filepath.Join("Library", "bin", "mongod.exe"), nil
	}
	return filepath.Join("bin", "mongod"), nil
}
