package supervise

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable still names this program after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

func becomeKeeper() error {
	_ = os.WriteFile("/proc/self/comm", []byte(keeperName), 0) // Only for ps to show.
	return adoptOrphans()
}

// adoptOrphans keeps a descendant whose parent dies among this process's descendants.
func adoptOrphans() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// descendantsOutside lists this process's descendants that are not in the group,
// leaving out the spared and their own. One that is born meanwhile is missed, so a
// caller that must reach all repeats.
func descendantsOutside(group int, spared ...int) []int {
	type member struct{ id, group int }
	children := map[int][]member{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		if err != nil || slices.Contains(spared, id) {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue
		}
		// The fields follow the program's name, which can itself hold parentheses.
		fields := stat[bytes.LastIndexByte(stat, ')')+1:]
		var state string
		var parent, itsGroup int
		if _, err := fmt.Sscan(string(fields), &state, &parent, &itsGroup); err == nil {
			children[parent] = append(children[parent], member{id, itsGroup})
		}
	}
	var outside []int
	for queue := []int{os.Getpid()}; len(queue) > 0; queue = queue[1:] {
		for _, child := range children[queue[0]] {
			queue = append(queue, child.id)
			if child.group != group {
				outside = append(outside, child.id)
			}
		}
		delete(children, queue[0])
	}
	return outside
}

// membersIgnoring lists this process's descendants that are in the group and ignore the signal.
func membersIgnoring(group int, number syscall.Signal) []int {
	return slices.DeleteFunc(descendantsOutside(0), func(process int) bool {
		itsGroup, _ := syscall.Getpgid(process)
		return itsGroup != group || !ignores(process, number)
	})
}

func ignores(process int, number syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process))
	_, rest, _ := strings.Cut(string(status), "\nSigIgn:")
	var mask uint64
	_, err := fmt.Sscanf(rest, "%x", &mask)
	return err == nil && mask&(1<<(number-1)) != 0
}
