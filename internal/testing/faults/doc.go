// Package faults tests the guarantees against real leased and MongoDB processes
// that are killed, frozen and cut off. It holds only tests, behind the build tag
// faults; docs/faults.md gives the method and the commands.
package faults
