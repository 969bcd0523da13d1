//go:build unix

package testbed

import "syscall"

// Freeze stops the process, as a long pause of its machine would.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }
