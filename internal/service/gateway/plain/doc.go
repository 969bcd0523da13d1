// Package plain runs the gateway's writes that are outside users' transactions.
//
// A command becomes a list of statements, and the list a chain of steps. Each step is
// one write of the engine that FencedWrite uses, so it is fenced, shares a transaction
// with others, and applies whole or not at all. A small command is one step.
//
// Step n of a command has the same request id on every instance, and its receipt says
// which statements it covered and what they did. The command moves on only by what a
// step's answer says. So a retry, or a copy that runs at the same time, gets the answers
// of the steps that have committed, whatever it would have put into them, and goes on
// from the first that has not.
//
// A failed statement aborts its step, where MongoDB would keep the statements before
// it. These then get a step of their own, and the statement is tried again. Its error
// counts only once it was the first of its step.
//
// Reads choose what goes into a step: the documents of a large updateMany, the inserts
// that would be duplicates, the input of $merge. No read changes a document.
package plain
