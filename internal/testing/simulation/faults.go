package simulation

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation/model"
)

const (
	// recovery is how long an instance may take to find its way back: a call has to time out.
	recovery = 3200 * time.Millisecond
	// aftermath adds the 2 s in which it skips no waiter. G7's checker allows for the holders' grace itself.
	aftermath = recovery + 2*time.Second
)

// fault does its harm for a duration, and undoes it.
type fault struct {
	name string
	// dead says that it kills or freezes its instance.
	dead   bool
	inject func(w *world, index int, duration time.Duration)
}

func instanceFaults() []fault {
	link := func(trouble model.Trouble) func(*world, int, time.Duration) {
		return func(w *world, index int, duration time.Duration) { w.troubleLink(index, trouble, duration) }
	}
	return []fault{
		{"killed", true, (*world).kill},
		{"frozen", true, (*world).freeze},
		{"stopped", false, (*world).stop},
		{"lossy callers", false, (*world).loseMessages},
		{"cut from the store", false, link(model.Cut)},
		{"lost commits", false, link(model.LostCommits)},
		{"late commits", false, link(model.LateCommits)},
		{"slow commits", false, link(model.SlowCommits)},
		{"late stream", false, link(model.HeldStream)},
		{"stream gap", false, (*world).makeGap},
	}
}

func election() fault { return fault{"deposed primary", false, (*world).depose} }

// injectFaults alternates between calm, in which lateness is judged, and a burst of faults.
func (w *world) injectFaults() {
	for w.outside.Pause(w.between(0, 5*time.Second)); w.running(); w.outside.Pause(w.between(0, 8*time.Second)) {
		choices := instanceFaults()
		victims := w.random.Perm(len(w.instances))
		switch w.random.IntN(4) {
		case 0:
			victims = victims[:1]
		case 1:
			// All instances but one die together.
			victims = victims[1:]
			choices = slices.DeleteFunc(choices, func(f fault) bool { return !f.dead })
		case 2:
			w.start(func() { w.disturb(election(), history.Everything) })
			victims = victims[:w.random.IntN(len(victims))]
		}
		active := len(victims)
		for _, index := range victims {
			w.start(func() {
				w.outside.Pause(w.between(0, 50*time.Millisecond))
				w.disturb(pick(w, choices...), index)
				active--
			})
		}
		for active > 0 {
			w.outside.Pause(100 * time.Millisecond)
		}
	}
}

func (w *world) disturb(f fault, index int) {
	from := w.clock.Now()
	f.inject(w, index, w.between(0, pick(w, time.Second, 7*time.Second)))
	w.Faults[f.name]++
	w.History.Disturbances = append(w.History.Disturbances,
		history.Disturbance{What: f.name, Instance: index, From: from, To: w.clock.Now() + aftermath, Dead: f.dead, Recovered: w.clock.Now() + recovery})
}

func (w *world) kill(index int, duration time.Duration) {
	w.instances[index].process.Kill()
	w.outside.Pause(duration)
	w.boot(index)
}

func (w *world) stop(index int, duration time.Duration) {
	w.instances[index].coordinator.ShutDown()
	w.instances[index].hub.Drain()
	w.outside.Pause(100 * time.Millisecond)
	w.kill(index, duration)
}

func (w *world) freeze(index int, duration time.Duration) {
	w.instances[index].process.Freeze()
	w.outside.Pause(duration)
	w.instances[index].process.Thaw()
}

func (w *world) loseMessages(index int, duration time.Duration) {
	w.instances[index].lossy = true
	w.outside.Pause(duration)
	w.instances[index].lossy = false
}

func (w *world) troubleLink(index int, trouble model.Trouble, duration time.Duration) {
	w.instances[index].store.Trouble = trouble
	w.outside.Pause(duration)
	w.instances[index].store.Trouble = model.None
}

func (w *world) makeGap(index int, duration time.Duration) {
	w.troubleLink(index, model.HeldStream, duration)
	w.database.ForgetLog()
}

// depose elects a new primary. Each instance goes on with the old one for a time of its own.
func (w *world) depose(_ int, duration time.Duration) {
	w.database.Elect()
	for _, s := range w.instances {
		w.clock.After(w.between(0, duration+1), s.store.FindPrimary)
	}
	w.outside.Pause(duration)
}
