package store

import "time"

// GroupSize finds how much work fits in one transaction. On a struggling MongoDB a
// group of a fixed size would run out of time, come back whole and run out again.
type GroupSize struct {
	Least, Most int
	// shrunk is the size while it is below Most, and zero at first.
	shrunk int
}

// Get is the size for the next group.
func (s *GroupSize) Get() int {
	if s.shrunk == 0 {
		return s.Most
	}
	return s.shrunk
}

// Note takes in how much of their limit a group's statements used.
func (s *GroupSize) Note(took, limit time.Duration) {
	switch {
	case took > limit*3/4:
		s.shrunk = max(s.Get()/4, s.Least)
	case took < limit/3:
		s.shrunk = min(s.Get()*2, s.Most)
	}
}
