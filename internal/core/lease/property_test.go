package lease

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/leasedhq/leased/internal/testing/property"
)

func drawCommand(t *rapid.T, state *State) Command {
	key := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f", "g", "h"}).Draw(t, "key")
	instance := rapid.SampledFrom([]string{"one", "two"}).Draw(t, "instance")
	generation := state.Generation + rapid.Int64Range(-1, 1).Draw(t, "offset")
	choice := rapid.Bool().Draw(t, "choice")
	request := try(key, via(instance), id(key+fmt.Sprint(state.Generation/3)), func(a *Acquire) { a.Wait = choice })
	request.Key = RequestKey(request.Key, rapid.SampledFrom([]string{"", "", "x", "y", "z"}).Draw(t, "nonce"))
	if key == "a" {
		request.JobKey = fmt.Sprint(state.Generation / 6)
	}
	if key == "c" {
		slot(int(state.Generation/4)-20, 3, 0)(&request)
	}
	if key == "b" {
		delayed(&request)
	}
	if key > "e" && !request.hasNonce() {
		request.Digest = []byte("bounded")
		request.Limits = &Limits{AtLeast: time.Minute, AtMost: 2 * time.Minute}
	}
	bundle := rapid.SampledFrom([]string{bundleOne, bundleTwo}).Draw(t, "bundle")
	return rapid.SampledFrom([]Command{
		join(generation, bundle), join(state.Generation, bundle), Drop{generation, bundle},
		ReachBound{}, Extend{Generation: generation, Limits: Limits{AtMost: time.Second}},
		request, request, request, request, Renew{Generation: generation}, Renew{Generation: generation, Value: &key},
		Release{Generation: max(generation, 1), CompleteJob: choice}, Lapse{state.Countdown()}, OpenFence{generation}, Revoke{Force: choice},
		Leave{request.Key, instance}, PassOver{request.Key, instance}, Withdraw{instance, map[string]bool{request.Key: true}},
		Sweep{state.Revision}, Disable{}, Enable{}, Enable{},
		Release{Generation: max(generation, 1), Report: &Report{Kind: Failed}}, ForgetJob{JobKey: request.JobKey}, RetireJob{},
		handTo(key), handTo(key), enforceNow{instance},
	}).Draw(t, "command")
}

// TestAnyCommandsKeepTheRules commits random groups of commands, and follows the
// lease by its events and its fence alone.
func TestAnyCommandsKeepTheRules(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld()
		var current, highest, fence int64
		granted, owners := map[string]int64{}, map[int64]string{}
		for range 80 {
			commands := make([]Command, rapid.IntRange(1, 5).Draw(t, "group"))
			for i := range commands {
				commands[i] = drawCommand(t, &w.state)
			}
			w.now = w.now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, time.Minute}).Draw(t, "pause"))
			w.bundles[bundleOne] = rapid.Bool().Draw(t, "lasts")
			before, described := w.state, fmt.Sprintf("%+v", w.state)
			change, outcomes := w.commit(commands...)

			if fmt.Sprintf("%+v", before) != described {
				t.Fatal("a change altered the state that it started from")
			}
			if changed := fmt.Sprintf("%+v", w.state) != described; changed != change.Writes() || changed != w.state.After(&before) {
				t.Fatalf("changed is %t, but Writes is %t and After is %t", changed, change.Writes(), w.state.After(&before))
			}
			checkHandovers(t, change, commands, outcomes)
			checkBundles(t, change, commands, w.bundles)
			for _, event := range change.Events {
				switch generation := event.Tenure.Generation; {
				case event.Kind == EventAcquired && current == 0 && generation > highest:
					current, highest = generation, generation
				case event.Kind == EventEnded && generation == current && w.history[generation] != nil:
					current = 0
				case event.Kind == EventAcquired || event.Kind == EventEnded:
					t.Fatalf("generation %d %s while %d is current and %d is the highest", generation, event.Kind, current, highest)
				}
			}
			if (current != 0) != w.state.Current(highest) {
				t.Fatalf("the events say that %d is current, but the state is %+v", current, w.state)
			}
			if change.ClosesFence() {
				fence = 0
			}
			if change.OpensFence() {
				fence = w.state.Generation
			}
			if fence != 0 && fence != current || (fence != 0) != w.state.FenceOpen {
				t.Fatalf("the fence is at %d, but the state is %+v", fence, w.state)
			}
			for i, command := range commands {
				if request, ok := command.(Acquire); ok && outcomes[i].Tenure.Generation != 0 {
					if first, again := granted[request.Key]; again && first != outcomes[i].Tenure.Generation {
						t.Fatalf("request %s got generations %d and %d", request.Key, first, outcomes[i].Tenure.Generation)
					}
					generation := outcomes[i].Tenure.Generation
					granted[request.Key] = generation
					if !request.hasNonce() {
						continue
					}
					if owner := owners[generation]; owner != "" && owner != request.Key {
						t.Fatalf("processes %q and %q share generation %d", owner, request.Key, generation)
					}
					owners[generation] = request.Key
				}
			}
			for _, waiter := range w.state.Queue {
				// A copy without a nonce learns at its turn that one with a nonce was answered.
				if w.receipts[waiter.Key] != nil && !answeredWithNonce(w, waiter.Key) {
					t.Fatalf("request %s is queued although it has been answered", waiter.Key)
				}
			}
		}
	})
}

func answeredWithNonce(w *world, id string) bool {
	return slices.ContainsFunc([]string{"x", "y", "z"}, func(nonce string) bool { return w.receipts[RequestKey(id, nonce)] != nil })
}
