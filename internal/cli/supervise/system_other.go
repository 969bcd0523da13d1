//go:build unix && !linux

package supervise

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// becomeKeeper has nothing to set: here orphans go to the system's first process.
func becomeKeeper() error { return nil }

func adoptOrphans() error { return nil }

func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// descendantsOutside finds none, because an orphan here keeps no trace of its origin.
func descendantsOutside(int, ...int) []int { return nil }

// membersIgnoring finds none, because only Linux shows what another process ignores.
func membersIgnoring(int, syscall.Signal) []int { return nil }
