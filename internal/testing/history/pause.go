package history

import "time"

// Stint is a span throughout which a command under --pause-for was running. Nobody but
// its own holder may release or revoke its lease.
type Stint struct {
	Name       string
	Generation int64
	From, To   time.Duration
	// Resumed says that it follows a pause.
	Resumed bool
}

// JudgePauses is G16: a command runs, and so resumes, only until there is news that its tenure
// is over. That is a watcher's word of its end or of a later tenure, or a successor's command.
func JudgePauses(history *History) Verdict {
	type news struct {
		// over is the highest generation that has ended.
		over int64
		at   time.Duration
	}
	byName := map[string][]news{}
	for _, stint := range history.Stints {
		byName[stint.Name] = append(byName[stint.Name], news{stint.Generation - 1, stint.From})
	}
	for _, events := range history.Watchers {
		for _, event := range events {
			over := event.Generation - 1
			if event.Type == Ended || event.Type == SeenFree {
				over = event.Generation
			}
			if byName[event.Name] != nil {
				byName[event.Name] = append(byName[event.Name], news{over, event.Received})
			}
		}
	}

	verdict := Verdict{Checker: "G16 pause"}
	for _, stint := range history.Stints {
		ended := never
		for _, heard := range byName[stint.Name] {
			if heard.over >= stint.Generation {
				ended = min(ended, heard.at)
			}
		}
		how := "started"
		if stint.Resumed {
			how = "resumed"
		}
		f := &findings{verdict: &verdict, name: stint.Name}
		f.require(stint.To <= ended, "the command of generation %d %s at %v and ran until %v, but its tenure was over by %v",
			stint.Generation, how, stint.From, stint.To, ended)
	}
	return verdict
}
