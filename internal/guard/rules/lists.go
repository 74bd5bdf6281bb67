package rules

import (
	"errors"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// listPatience is how long requests wait for the lists of a check whose gets found no evidence. A healthy quorum list
	// takes 100 ms, and one on a lagging apiserver 3 s.
	listPatience = 600 * time.Millisecond
	// longPatience is for the background check, and after a list that was itself below the high water.
	longPatience = 4 * time.Second
	// maxSurprises is how many surprising objects one check follows up.
	maxSurprises = 2
	// roundPause lets a disagreement between a list and a get pass, if it is going to.
	roundPause = 50 * time.Millisecond
	rounds     = 3
)

// compareLists makes the lists of a check. They are slow, so they are left out where the gets have answered the question.
func (c *check) compareLists() {
	surprises, targets, patience := c.surprises(), []Target{c.At}, listPatience
	listSuspected := slices.ContainsFunc(c.Suspects, func(key ledger.Key) bool { return key.Name == "" })
	if listSuspected || c.routine() {
		patience = longPatience
	}
	if len(surprises) > 0 || len(c.Suspects) > 0 {
		targets = c.m.peers(c.d, c.Link) // One apiserver may show what another hides.
	} else if c.Kind != Background && c.Kind != Borrowed && (c.intact || c.depth == quick) {
		return
	}
	collections := c.collections(surprises)
	c.listsBegun = c.m.now
	var failures []error
	for _, at := range targets {
		c.child(c.m.now.Add(patience), func(j *Job) {
			for _, f := range surprises {
				c.followUp(j, at, f)
			}
			for _, highWater := range collections {
				c.compareHighWater(j, at, highWater)
			}
		}, func(err error) {
			if _, found := errors.AsType[*evidence](err); found {
				c.end(err)
			} else if err != nil {
				c.unsettled, failures = true, append(failures, err)
			}
		})
	}
	c.then(func() {
		if listSuspected && len(failures) == len(targets) {
			c.end(errors.Join(failures...))
		}
	})
}

// ask makes a read of compareLists, and goes on only if it is answered. An apiserver that is not fit for it is left out.
func (c *check) ask(j *Job, read Read, then func(Answer)) {
	read.Screen = c.d.Name
	j.read(read, func(got Answer) {
		if read.Ref.Name == "" && (got.Outcome == Unserved || got.Outcome == Broken || got.Outcome == Errored && len(c.findings) > 0) {
			known := c.m.faults[read.Ref.Resource]
			known.unlisted = c.m.now
			c.m.faults[read.Ref.Resource] = known
		}
		if got.Outcome != Screened && j.got(got) {
			then(got)
		}
	})
}

// surprises returns the suspects, which another apiserver may have shown, and the newest surprising findings.
func (c *check) surprises() (picked []finding) {
	slices.SortFunc(c.findings, func(a, b finding) int { return inventory.NewestFirst(a.Record, b.Record) })
	left := map[bool]int{true: maxSurprises, false: maxSurprises}
	for _, f := range c.findings {
		if suspect := slices.Contains(c.Suspects, f.Key); left[suspect] > 0 && f.Exists() && (suspect || f.surprising()) {
			picked = append(picked, f)
			left[suspect]--
		}
	}
	return picked
}

// collections returns the high waters to compare with lists: the highest, and those of whatever looks odd.
func (c *check) collections(surprises []finding) (picked []ledger.HighWater) {
	rights := c.m.World.Rights(c.At, List, c.root.as)
	var highest ledger.HighWater
	for _, name := range slices.SortedFunc(c.m.Inventory.Resources(), ledger.Resource.Compare) {
		switch highWater := c.m.Inventory.HighWater(name); {
		case highWater.Revision == 0:
		case slices.ContainsFunc(c.Suspects, func(key ledger.Key) bool { return key.Resource == name }):
			picked = append(picked, highWater)
		case !c.readable(name) || len(rights(name)) == 0 || c.m.now.Sub(c.m.faults[name].unlisted) < unlistedRetry:
		case slices.ContainsFunc(surprises, func(f finding) bool { return f.Resource == name }):
			picked = append(picked, highWater)
		case highWater.Revision > highest.Revision:
			highest = highWater
		}
	}
	if highest.Revision > 0 {
		picked = append(picked, highest)
	}
	return picked
}

// compareHighWater judges a collection's revision, and raises the high water to it.
func (c *check) compareHighWater(j *Job, at Target, highWater ledger.HighWater) {
	c.ask(j, Read{Verb: List, Ref: highWater.Ref, At: at}, func(got Answer) {
		if route := c.m.gates.Of(highWater.Resource); route.Records() && route.Fence() == 0 && route.Since() <= c.generation {
			c.listed = true
			c.m.Inventory.Raise(highWater.Ref, got.Listed, c.m.now, func() bool { return true })
			route.Home.Traffic.Show(got.Listed)
		}
		got.Sighting = consistency.Sighting{Revision: got.Listed}
		j.fail(evidenceOf(consistency.JudgeList(highWater.Revision, got.Listed), highWater.Ref, consistency.Sighting{Revision: highWater.Revision}, got))
	})
}

// followUp asks one apiserver about an object again, and then whether its lists agree with its storage.
func (c *check) followUp(j *Job, at Target, f finding) {
	c.ask(j, Read{Verb: Get, Ref: f.Ref, At: at}, func(got Answer) {
		j.fail(evidenceOf(c.judge(f.Record, got), f.Ref, f.Sighting, got))
		// Storage that is not known to be kube-apiserver's may show each caller something else.
		if c.d.builtIn() && f.State == ledger.Live && f.got.Outcome == Answered {
			j.fail(evidenceOf(consistency.JudgeReturn(f.Sighting, f.got.Sighting, got.Sighting), f.Ref, got.Sighting, f.got))
		}
		c.round(j, Read{Verb: List, Ref: f.Ref, At: at}, []consistency.Sighting{got.Sighting})
	})
}

// round lists an object and gets it, over one link and with one credential, for as long as the two disagree.
func (c *check) round(j *Job, list Read, seen []consistency.Sighting) {
	c.ask(j, list, func(listed Answer) {
		// An aggregated API may hide from a list what it gives to a get.
		if listed.Sighting == seen[len(seen)-1] || !listed.Exists() && !c.d.builtIn() {
			return
		}
		list.Like = &listed
		c.ask(j, Read{Verb: Get, Ref: list.Ref, Like: &listed, After: roundPause}, func(got Answer) {
			if seen = append(seen, listed.Sighting, got.Sighting); len(seen) < 2*rounds {
				c.round(j, list, seen)
			} else {
				j.fail(evidenceOf(consistency.JudgeRounds(seen), list.Ref, seen[1], got))
			}
		})
	})
}
