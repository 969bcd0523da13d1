package history

import "slices"

// Route is the way that a Write takes. A Retryable one is atomic for one document
// only, so it leaves no row in the Ledger.
type Route string

// The zero Route is FencedWrite; these two are a driver's, through the gateway.
const (
	Retryable   Route = "retryable write"
	Transaction Route = "transaction"
)

// JudgeGateway runs the checkers for what G12 adds. Judge and Linearize hold the
// gateway's writes to the other guarantees, as they do any write.
func JudgeGateway(history *History) []Verdict {
	return judge(history, []checker{
		{"G12 writes", answered(Retryable)}, {"G12 transactions", answered(Transaction)},
		{"G12 write retries", retried(Retryable)}, {"G12 commit retries", retried(Transaction)},
		{"G12 reads", inherited},
	})
}

// answered holds an acknowledged write to the count that it was shown.
func answered(route Route) func(*lease, *findings) {
	return func(l *lease, f *findings) {
		for _, call := range l.calls {
			if call.Route == route && call.Outcome == Done {
				place := l.position[call.Request]
				f.require(place == call.Count+1, "%v found %d writes before it, but its place is %d", call, call.Count, place)
			}
		}
	}
}

// retried judges the writes that applied and were answered by another instance than they were first sent to.
func retried(route Route) func(*lease, *findings) {
	return func(l *lease, f *findings) {
		for _, call := range l.calls {
			place := l.position[call.Request]
			if call.Route != route || place == 0 || !call.definite() || call.Instance == l.first(call.Request).Instance {
				continue
			}
			f.require(call.Outcome == Done, "%v had applied", call)
			f.require(!slices.Contains(l.ledger.Order[place:], call.Request), "%v applied again", call)
		}
	}
}

// inherited is that a read through the gateway sees every write of earlier tenures.
func inherited(l *lease, f *findings) {
	for _, call := range l.calls {
		if call.Kind != GatewayRead || call.Outcome != Done {
			continue
		}
		unseen := l.ledger.Order[min(call.Count, len(l.ledger.Order)):]
		missed := slices.ContainsFunc(unseen, func(request string) bool {
			write := l.first(request)
			return write != nil && write.Generation < call.Generation
		})
		f.require(!missed, "%v found %d writes, and so missed one of an earlier tenure", call, call.Count)
	}
}

// withRows are the applied writes that also insert a row.
func (l *lease) withRows() []string {
	return slices.DeleteFunc(slices.Clone(l.ledger.Order), func(request string) bool {
		write := l.first(request)
		return write != nil && write.Route == Retryable
	})
}
