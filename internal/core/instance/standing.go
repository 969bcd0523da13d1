package instance

import "time"

// Standing is what the mirror knows of a tenure. It is a hint, which may lag: the fence decides.
type Standing struct {
	Current, FenceOpen bool
	// Draining asks writers to hold back, because the tenure is being ended.
	Draining bool
}

// Standing looks a tenure up in the mirror.
func (m *Machine) Standing(now time.Time, name string, generation int64) Standing {
	e := m.entries[name]
	if e == nil || !e.state.Current(generation) {
		return Standing{}
	}
	return Standing{Current: true, FenceOpen: e.state.FenceOpen, Draining: e.draining(now)}
}

func (e *entry) draining(now time.Time) bool {
	return e.state.Drains > 0 && now.Sub(e.drainAt) < drainTime
}
