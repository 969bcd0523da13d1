package localmongo

import (
	"os"
	"slices"
	"strings"
)

// Environment is this process's environment, made safe for mongod and mongos.
//
// MongoDB's images set the tunable glibc.pthread.rseq=0, which hands restartable
// sequences to its allocator. With that, MongoDB 8 exits on Linux 6.19 to 7.0.13.
func Environment() []string {
	const variable = "GLIBC_TUNABLES"
	inherited, set := os.LookupEnv(variable)
	if !set {
		return os.Environ()
	}
	kept := slices.DeleteFunc(strings.Split(inherited, ":"), func(tunable string) bool {
		return strings.HasPrefix(tunable, "glibc.pthread.rseq=")
	})
	// Of two values for a variable, os/exec passes on the last.
	return append(os.Environ(), variable+"="+strings.Join(kept, ":"))
}
