package lease

import (
	"strings"
	"time"
)

// A bundle is stored and timed as a lease, under a name that no caller can use. A tenure
// that has joined one lapses only when its own countdown has run out and the bundle has
// ended. Joining and leaving both restart that countdown, so neither shortens a promise.
//
// A bundle ends only by lapsing, which deletes it, and its name is never used again.
// So a transaction that finds it gone knows that nobody will renew it.

// BundleMark starts a bundle's name. It sorts before every lease's.
const BundleMark = "\x01"

// IsBundle reports whether a name is a bundle's.
func IsBundle(name string) bool { return strings.HasPrefix(name, BundleMark) }

// InBundle names the bundle that keeps the tenure from lapsing for as long as it lasts,
// if there is one. A revoked tenure stays in it, since its holder's deadline has not moved.
func (s *State) InBundle() string {
	if s.Phase != Held && s.Phase != Stopping {
		return ""
	}
	return s.Bundle
}

// OpenBundle makes a bundle. Its name must be new.
type OpenBundle struct {
	Principal string
	TTL       time.Duration
}

func (o OpenBundle) apply(c *Change) Outcome {
	state := c.revise()
	state.Generation++
	state.Phase = Held
	state.Tenure = Tenure{Generation: state.Generation, Principal: o.Principal, TTL: o.TTL, AcquiredAt: c.Now, RenewedAt: c.Now}
	return Read{}.apply(c)
}

// RenewBundle restarts a bundle's countdown. One of another principal or TTL counts as ended.
type RenewBundle struct {
	Principal string
	TTL       time.Duration
}

func (r RenewBundle) apply(c *Change) Outcome {
	if c.State.Phase != Held || c.State.Tenure.Principal != r.Principal || c.State.Tenure.TTL != r.TTL {
		return Outcome{Refusal: &Refusal{Cause: CauseLost}}
	}
	// A plain renewal adds to whatever count is stored. A revision swaps, so the answer's count is the true one.
	c.revise()
	Renew{Generation: c.State.Generation}.apply(c)
	return Read{}.apply(c)
}

// Join is Renew, and also puts the tenure in a bundle with the given TTL. One with another
// TTL stays out, and so does one with bounds, whose terms differ from renewal to renewal.
type Join struct {
	Renew
	Bundle string
	TTL    time.Duration
}

func (j Join) apply(c *Change) Outcome {
	outcome := j.Renew.apply(c)
	fits := outcome.Refusal == nil && outcome.Tenure.TTL == j.TTL && outcome.Tenure.Bounds == nil
	if fits && c.State.Bundle != j.Bundle {
		c.revise().Bundle = j.Bundle
	}
	return outcome
}

// Needless reports whether the bundle's own renewal does all that j would do to a state,
// and leaves the holder nothing to be told.
func (j Join) Needless(s *State) bool {
	sameValue := j.Value == nil || *j.Value == s.Tenure.Value
	return s.Current(j.Generation) && s.Bundle == j.Bundle && sameValue && s.Tenure.StopRequest == nil
}

// Drop takes a tenure out of a bundle, and leaves it one TTL.
type Drop struct {
	Generation int64
	Bundle     string
}

func (d Drop) apply(c *Change) Outcome {
	if c.State.Generation == d.Generation && c.State.InBundle() == d.Bundle {
		c.revise().Bundle = ""
		c.restartCountdown()
	}
	return Outcome{}
}

// keptByBundle is also true while the bundle has yet to be read.
func (c *Change) keptByBundle() bool {
	if c.State.InBundle() == "" {
		return false
	}
	bundle := c.link(c.State.Bundle)
	return bundle == nil || bundle.State.Phase == Held
}

// EndsBundle reports whether the change deletes its document.
func (c *Change) EndsBundle() bool {
	return IsBundle(c.State.Name) && c.Before.Phase == Held && c.State.Phase != Held
}

// LeavesBundle reports whether the tenure is no longer in the bundle that it was in.
func (c *Change) LeavesBundle() bool {
	return c.Before.InBundle() != "" && c.Before.InBundle() != c.State.InBundle()
}
