package tether

import (
	"os/exec"
	"syscall"
)

func startTied(command *exec.Cmd) (untie func(), err error) {
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}
	command.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return func() {}, command.Start()
}
