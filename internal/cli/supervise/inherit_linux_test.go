package supervise_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// TestTheCommandInheritsWhatItWouldWithoutTheWrapper runs each probe after the same
// set-up directly, under flock and under the wrapper.
func TestTheCommandInheritsWhatItWouldWithoutTheWrapper(t *testing.T) {
	t.Parallel()
	flock, err := exec.LookPath("flock")
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct{ setup, probe string }{
		"descriptors":     {`exec 3</dev/null 7>/dev/null; exec`, `sh -c 'for f in /proc/$$/fd/*; do [ ! -e $f ] || [ $f -ef flock ] || echo ${f##*/}; done'`},
		"standard input":  {`echo typed |`, `cat`},
		"default signals": {`exec`, `grep ^Sig[IB] /proc/self/status`},
		"ignored signals": {`trap '' HUP INT; exec`, `grep ^SigIgn /proc/self/status`},
		"blocked signals": {`exec env --block-signal=USR1,PIPE,ALRM`, `grep ^SigBlk /proc/self/status`},
		"umask":           {`umask 027; exec`, `sh -c umask`},
		"limits":          {`ulimit -Sn 200; ulimit -Sc 0; ulimit -Ss 4096; exec`, `cat /proc/self/limits`},
		"environment":     {`exec env -i PATH="$PATH" EMPTY= 'odd name=a=b' "BYTES=$(printf '\377\n.')"`, `env`},
		"no PATH":         {`exec env -i`, `echo found`},
		"arguments":       {`exec`, `cat /proc/self/cmdline`},
		"directory":       {`mkdir -p real; ln -sfn real link; cd link; exec`, `sh -c 'pwd -L; pwd -P'`},
		"priority":        {`exec nice -n 3`, `nice`},
		"session":         {`export LEADER=$$; exec setsid`, `sh -c 'echo $(($(cut -d" " -f6 /proc/$$/stat) - LEADER))'`},
		"no #! line":      {`echo 'echo "$0" "$@"' >job; chmod +x job; exec`, `./job 'a b'`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			directory := t.TempDir()
			under := func(prefix ...string) string {
				command := exec.Command("sh", slices.Concat([]string{"-c", test.setup + ` "$@" ` + test.probe, "sh"}, prefix)...)
				command.Dir = directory
				command.Env = []string{"PATH=" + os.Getenv("PATH")}
				output, err := command.CombinedOutput()
				if err != nil || len(output) == 0 {
					t.Fatalf("under %q: error %v and output %q", prefix, err, output)
				}
				printed, _, _ := strings.Cut(string(output), "result=")
				return printed
			}
			direct, locked, wrapped := under(), under(flock, filepath.Join(directory, "flock")), under(wrapper(t, "1m", "1s").Args...)
			if wrapped != direct || wrapped != locked {
				t.Errorf("directly: %q\nunder flock: %q\nunder the wrapper: %q", direct, locked, wrapped)
			}
		})
	}
}

func TestAnAlarmOrAnAbortReachesTheCommand(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1m", "1s", "sh", "-c", `ulimit -c 0; trap 'echo alarm' ALRM; trap 'exit 9' ABRT; echo ready; while :; do sleep 0.1; done`))
	s.expect("ready")
	s.signal(s.process.Pid, syscall.SIGALRM)
	s.expect("alarm\n")
	s.signal(s.process.Pid, syscall.SIGABRT)
	s.expect(`Status:9`)
}
