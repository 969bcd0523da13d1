package lease

import (
	"slices"
	"time"
)

// Receipt records the answer to a request id.
type Receipt struct {
	RequestID string
	// Digest identifies the request, so that a different one cannot use its id.
	Digest []byte
	// Generation is the tenure that was granted, unless Refusal is set.
	Generation int64
	// Seat is that tenure's, if it has one.
	Seat    int32
	Refusal *Refusal
}

// Job is a completed job key.
type Job struct {
	Key         string
	Holder      string
	Generation  int64
	CompletedAt time.Time
}

// Facts are one lease's records outside its document. They must be read in the
// transaction that stores the change. A nil entry was looked for and is absent.
type Facts struct {
	Receipts map[string]*Receipt
	Jobs     map[string]*Job
	Past     map[int64]*Tenure
}

// Needs names facts by their keys.
type Needs struct {
	Receipts []string
	Jobs     []string
	Past     []int64
}

// Any reports whether a fact is needed.
func (n Needs) Any() bool { return len(n.Receipts)+len(n.Jobs)+len(n.Past) > 0 }

// Sought returns the facts with each need marked as looked for and absent. The store
// then fills in those that it finds.
func (f Facts) Sought(needs Needs) Facts {
	if f.Receipts == nil {
		f = Facts{Receipts: map[string]*Receipt{}, Jobs: map[string]*Job{}, Past: map[int64]*Tenure{}}
	}
	for _, requestID := range needs.Receipts {
		f.Receipts[requestID] = nil
	}
	for _, jobKey := range needs.Jobs {
		f.Jobs[jobKey] = nil
	}
	for _, generation := range needs.Past {
		f.Past[generation] = nil
	}
	return f
}

// receipt finds an earlier answer. It asks for one to be read only if required.
func (c *Change) receipt(requestID string, required bool) *Receipt {
	for i := range c.Receipts {
		if c.Receipts[i].RequestID == requestID {
			return &c.Receipts[i]
		}
	}
	receipt, known := c.Facts.Receipts[requestID]
	if !known && required {
		c.Needs.Receipts = append(c.Needs.Receipts, requestID)
	}
	return receipt
}

func (c *Change) addReceipt(key string, digest []byte, outcome Outcome) {
	c.Receipts = append(c.Receipts, Receipt{
		RequestID: key, Digest: digest, Generation: outcome.Tenure.Generation, Seat: outcome.Tenure.Seat, Refusal: outcome.Refusal,
	})
}

func (c *Change) job(key string) *Job {
	if key == "" {
		return nil
	}
	for i := range c.Jobs {
		if c.Jobs[i].Key == key {
			return &c.Jobs[i]
		}
	}
	if slices.Contains(c.Forgotten, key) {
		return nil
	}
	job, known := c.Facts.Jobs[key]
	if !known {
		c.Needs.Jobs = append(c.Needs.Jobs, key)
	}
	return job
}

// past finds a tenure that is not current. It is empty if the generation was
// never granted or its history is gone.
func (c *Change) past(generation int64) Tenure {
	if generation > c.State.Generation {
		return Tenure{}
	}
	for _, tenure := range slices.Concat(c.Reported, c.Ended) {
		if tenure.Generation == generation {
			return tenure
		}
	}
	if c.Before.Tenure.Generation == generation {
		return c.Before.Tenure
	}
	tenure, known := c.Facts.Past[generation]
	if !known {
		c.Needs.Past = append(c.Needs.Past, generation)
	}
	if tenure == nil {
		return Tenure{}
	}
	return *tenure
}

func (c *Change) lost(generation int64) Outcome {
	return Outcome{Refusal: &Refusal{
		Cause: CauseLost, Generation: generation, Highest: c.State.Generation, EndReason: c.past(generation).EndReason,
	}}
}
