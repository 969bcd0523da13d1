package lease

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// Processes that share a request id would share its tenure, and both write. So each
// nonce is a request with a key of its own, and the newest inherits what the id has.
// The lease's document needs no field for that, which an earlier release would
// erase. It takes three kinds of receipt, none of which is ever changed:
//
//	id                  the id's first answer, which is all that a copy without a nonce sees
//	id, nonce           one process's answer, so that its replay takes nothing back
//	id, generation      says that a takeover gave this generation to the id
//
// The marks between the parts are control characters, which no id or nonce can hold.
const (
	nonceMark      = "\x1e"
	generationMark = "\x1d"
)

const takeoverReason = "another process took over its request id"

// RequestKey is the Key of an Acquire with a request id. The nonce may be empty.
func RequestKey(requestID, nonce string) string {
	if nonce == "" {
		return requestID
	}
	return requestID + nonceMark + nonce
}

func requestID(key string) string {
	id, _, _ := strings.Cut(key, nonceMark)
	return id
}

func (a Acquire) hasNonce() bool { return strings.Contains(a.Key, nonceMark) }

func (a Acquire) takeoverKey(generation int64) string {
	return requestID(a.Key) + generationMark + strconv.FormatInt(generation, 10)
}

// inheritance is the answer that other processes have had to the request id, or nil.
func (a Acquire) inheritance(c *Change) *Receipt {
	first := c.receipt(requestID(a.Key), true)
	if takeover := c.receipt(a.takeoverKey(c.State.Tenure.Generation), true); takeover != nil {
		return takeover
	}
	return first
}

// takeOver replaces the request id's tenure with a new one, ahead of any waiter and
// without a lock delay, since the lease never leaves the request. If it refuses,
// the tenure goes on.
func (a Acquire) takeOver(c *Change, inherited *Receipt) Outcome {
	if !bytes.Equal(inherited.Digest, a.Digest) || inherited.Refusal != nil {
		return a.replay(c, inherited)
	}
	if refusal := a.barred(c); refusal != nil {
		return a.record(c, Outcome{Refusal: refusal})
	}
	if !c.State.Current(inherited.Generation) {
		return a.record(c, c.lost(inherited.Generation))
	}
	if c.State.Disabled {
		return a.record(c, Outcome{Refusal: c.unavailable()})
	}
	if refusal := a.exhausted(c); refusal != nil {
		return a.record(c, Outcome{Refusal: refusal})
	}
	by := a.Principal
	if by == "" {
		by = a.Peer
	}
	asked := c.State.StopRequest()
	c.end(Revoked, by, takeoverReason)
	a.grant(c)
	if asked != nil {
		// A restart must not shake off a handover, nor start its grace again.
		c.setStopRequest(asked)
	}
	granted := Outcome{Tenure: c.State.Tenure}
	c.addReceipt(a.takeoverKey(granted.Tenure.Generation), a.Digest, granted)
	return a.record(c, granted)
}

// inheritedPlace is where another process waits with the same request id, or -1.
func (a Acquire) inheritedPlace(c *Change) int {
	id := requestID(a.Key)
	return slices.IndexFunc(c.State.Queue, func(waiter Waiter) bool { return requestID(waiter.Key) == id })
}

// takePlace displaces a waiter. Its instance finds the place gone, asks again, and is
// refused by the receipt. One without a nonce has the receipt of the whole id, which
// must stay unwritten, so it joins the queue anew.
func (a Acquire) takePlace(c *Change, place int) {
	displaced := c.State.Queue[place].Key
	if displaced != requestID(displaced) && c.receipt(displaced, true) == nil {
		c.addReceipt(displaced, a.Digest, Outcome{Refusal: &Refusal{Cause: CauseDisplaced}})
	}
	c.revise().Queue[place].Key = a.Key
	c.rekeyStopRequest(displaced, a.Key)
}
