package history

import "slices"

// TenureID names one of a joint write's other tenures.
type TenureID struct {
	Name       string
	Generation int64
}

// JudgeJoint runs the checker of G14 for JointWrite. Judge and Linearize hold a joint
// write to its own tenure, as they do any write, and this holds it to the others.
func JudgeJoint(history *History) Verdict {
	return judge(history, []checker{{"G14 joint", joint(func(route Route) bool { return route == "" })}})[0]
}

// JudgeJointGateway is JudgeJoint for the writes through a JointURI.
func JudgeJointGateway(history *History) Verdict {
	return judge(history, []checker{{"G14 gateway", joint(func(route Route) bool { return route != "" })}})[0]
}

// guest is a write of another lease that is also fenced by one generation of this one.
type guest struct {
	*Call
	generation int64
	// host is the write's own lease, whose ledger shows whether it applied.
	host *lease
}

func indexGuests(leases []*lease, byName map[string]*lease) {
	for _, host := range leases {
		for _, call := range host.calls {
			for _, other := range call.Also {
				byName[other.Name].guests = append(byName[other.Name].guests, guest{call, other.Generation, host})
			}
		}
	}
}

// joint is G14: a write commits within each of its other tenures, and a refusal names one that is over.
func joint(judged func(Route) bool) func(*lease, *findings) {
	return func(l *lease, f *findings) {
		for _, call := range l.calls {
			if len(call.Also) > 0 && call.Outcome == Lost && judged(call.Route) {
				named := call.Blamed == call.Name || slices.ContainsFunc(call.Also, func(other TenureID) bool { return other.Name == call.Blamed })
				f.require(named, "%v names %q, which is not one of its leases", call, call.Blamed)
			}
		}
		for _, write := range l.guests {
			if !judged(write.Route) {
				continue
			}
			if write.Outcome == Lost && write.Blamed == l.name {
				l.blamedRightly(write, f)
			}
			if write.host.position[write.Request] > 0 && write.Call == write.host.first(write.Request) {
				l.appliedWithin(write, f)
			}
		}
	}
}

func (l *lease) blamedRightly(write guest, f *findings) {
	current := slices.ContainsFunc(l.calls, func(call *Call) bool {
		return call.Generation == write.generation && call.showsCurrent() && l.asOf(call) > write.Answered
	})
	f.require(!current, "%v of %s was refused for generation %d, which was found current afterwards", write.Call, write.Name, write.generation)
}

func (l *lease) appliedWithin(write guest, f *findings) {
	t := l.tenure(write.generation)
	if t == nil {
		f.require(false, "%v of %s applied under generation %d, which was never granted", write.Call, write.Name, write.generation)
		return
	}
	// Whatever was sent after the end, and yet came before the write, proves the write late.
	host, place := write.host, write.host.position[write.Request]
	proof := slices.IndexFunc(host.calls, func(call *Call) bool {
		if call.Sent <= t.ended {
			return false
		}
		if call.Kind == Read {
			return call.Outcome == Done && call.Count < place
		}
		applied := host.position[call.Request]
		return call == host.first(call.Request) && 0 < applied && applied <= place
	})
	var witness *Call
	if proof >= 0 {
		witness = host.calls[proof]
	}
	f.require(witness == nil, "%v of %s committed no earlier than %v, but the end of generation %d was reported at %v",
		write.Call, write.Name, witness, write.generation, t.ended)
}
