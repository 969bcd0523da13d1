//go:build unix && !linux

package tether

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
)

// startTied has no help from the kernel here. It leaves a shell reading from a
// pipe that only this process can write to, and so ends when this process does.
func startTied(command *exec.Cmd) (untie func(), err error) {
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	watchdog := exec.Command("/bin/sh", "-c", `read -r line; kill -9 "$0"`, strconv.Itoa(command.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = watchdog.StdinPipe(); err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	return func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}, nil
}
