package main

import (
	"fmt"
	"slices"
	"strings"
)

// A headline is one comparison, in a user's words.
type headline struct {
	question          string
	workload, against string
	// other names what leased is compared with.
	other string
}

func headlines() []headline {
	const direct = "direct and unfenced"
	return []headline{
		{"Updates through the gateway, from 256 callers", "gateway-write", "mongo", direct},
		{"One update through the gateway, from a lone caller", "gateway-alone", "mongo", direct},
		{"Reads through the gateway, from 256 callers", "gateway-read", "mongo", direct},
		{"Fenced writes through the API, from 256 callers", "write-one-lease", "etcd", "etcd"},
		{"Taking and releasing a lock, from 256 callers", "lock-cycle", "etcd", "etcd"},
		{"Passing one lock among 16 callers", "handoff", "etcd", "etcd"},
		{"A standby takes over, after a dead holder's TTL", "expiry", "etcd", "etcd"},
		{"A dead client's 1,000 leases are all free, after their TTL", "keep-many/dead", "etcd", "etcd"},
		{"CPU to keep 100,000 leases, MongoDB's included", "keep-many", "etcd-cpu", "etcd"},
		{"Memory to keep them, without MongoDB's", "keep-many", "etcd-memory", "etcd"},
		{"Leases still held after MongoDB's primary is killed", "keep-many/election", "leases-taken", "before"},
	}
}

// summary is the table that opens the page. It leaves out what the results do not have,
// and what was measured with another number of callers than its words say.
func summary(results []result) string {
	rows := [][]string{{"", "MongoDB with 1 member", "With 3 members"}}
	for _, line := range headlines() {
		one, three := line.cell(results, 1), line.cell(results, 3)
		if one != "" || three != "" {
			rows = append(rows, []string{line.question, one, three})
		}
	}
	return table(rows)
}

func (h headline) cell(results []result, members int) string {
	index := slices.IndexFunc(results, func(r result) bool {
		return r.Workload == h.workload && r.Against == h.against && r.Members == members && r.Callers == usualCallers(h.workload)
	})
	if index < 0 {
		return ""
	}
	found := results[index]
	return fmt.Sprintf("**%s %s** (%s: %s)", found.Leased.middle(), found.Unit, h.other, found.Other.middle())
}

// usualCallers takes the name of a workload, or of a part of one such as keep-many/dead.
func usualCallers(name string) int {
	whole, _, _ := strings.Cut(name, "/")
	for _, workload := range workloads() {
		if workload.name == whole {
			return workload.callers
		}
	}
	return 0
}
