package access

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leasedhq/leased/internal/store"
)

func TestNarrowedPartsGiveEachAllowedNameOnceAndInOrder(t *testing.T) {
	names := []string{"a", "aa", "aaa", "aab", "ab", "aba", "abb", "b", "ba", "baa", "bab", "bb", "bba", "bbb"}
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() pattern {
		if random.IntN(10) == 0 {
			return pattern{isPrefix: true}
		}
		return pattern{text: names[random.IntN(len(names))], isPrefix: random.IntN(2) == 0}
	}
	for range 5000 {
		allowed := make([]pattern, random.IntN(6))
		for i := range allowed {
			allowed[i] = draw()
		}
		selection := draw().selection()
		want := slices.DeleteFunc(selected(names, selection), func(name string) bool {
			return !slices.ContainsFunc(allowed, func(p pattern) bool { return p.matches(name) })
		})
		var got []string
		for _, part := range narrow(allowed, selection) {
			got = append(got, selected(names, part)...)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v within %+v gives %v, want %v", allowed, selection, got, want)
		}
	}
}

func selected(names []string, selection store.Selection) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !selection.Matches(name) })
}
