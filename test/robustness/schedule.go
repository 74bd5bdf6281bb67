package main

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// firstRestore is the round that restores etcd first, and restoreEvery the distance to the next.
	firstRestore, restoreEvery = 2, 12
	// longHold outlasts the 10 s in which a watch must get its events.
	longHold = 12 * time.Second
)

// A step is one fault to inject.
type step struct {
	kind string
	// target is an apiserver for a fault of the control plane, and a replica for one at the edge.
	target int
	hold   time.Duration
}

// A round is lanes that run side by side, each a sequence of steps. It ends with everything healed.
type round [][]step

// schedule returns a seed's endless rounds. Each has one fault of the control plane, so that two apiservers stay
// healthy, and beside it two at the edge. A restore has a round to itself.
func schedule(seed uint64, skip []string) iter.Seq2[int, round] {
	return func(yield func(int, round) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		control, edge, restore := deal(random, controlFaults), deal(random, edgeFaults), deal(random, restores)
		for i := 0; ; i++ {
			var next round
			if i%restoreEvery == firstRestore {
				next = round{{{kind: restore(), target: random.IntN(apiservers)}}}
			} else {
				next = round{{controlStep(random, control())}, {edgeStep(random, edge()), edgeStep(random, edge())}}
			}
			for lane := range next {
				next[lane] = slices.DeleteFunc(next[lane], func(s step) bool { return slices.Contains(skip, s.kind) })
			}
			if !yield(i, next) {
				return
			}
		}
	}
}

func controlStep(random *rand.Rand, kind string) step {
	// The first replica prefers the first apiserver, so that one matters most.
	s := step{kind: kind, target: random.IntN(apiservers+1) % apiservers, hold: between(random, 1500*time.Millisecond, 4*time.Second)}
	if random.IntN(4) == 0 {
		s.hold = longHold
	}
	return s
}

func edgeStep(random *rand.Rand, kind string) step {
	return step{kind: kind, target: random.IntN(replicas), hold: between(random, 300*time.Millisecond, 1200*time.Millisecond)}
}

// deal draws from a shuffled deck, so that no kind comes twice before every other has come once.
func deal(random *rand.Rand, kinds []faultKind) (draw func() string) {
	var deck []int
	return func() string {
		if len(deck) == 0 {
			deck = random.Perm(len(kinds))
		}
		top := deck[0]
		deck = deck[1:]
		return kinds[top].name
	}
}
