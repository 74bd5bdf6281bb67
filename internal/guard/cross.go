package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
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

// crossExamine makes the lists of a check. They are slow, so they are left out where the gets have answered the question.
func (c *check) crossExamine(ctx context.Context) error {
	surprises, targets, patience := c.surprises(), []target{c.at}, listPatience
	listsSuspect := slices.ContainsFunc(c.suspects, func(key ledger.Key) bool { return key.Name == "" })
	if listsSuspect || c.patrol && c.at == (target{}) {
		patience = longPatience
	}
	if len(surprises) > 0 || len(c.suspects) > 0 {
		// One apiserver may show what another hides.
		targets = c.g.peers(c.d, c.link)
	} else if !c.patrol && (c.anchored || !c.thorough) {
		return nil
	}
	collections := c.collections(surprises)

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var group errgroup.Group
	failures := make([]error, len(targets))
	for i, at := range targets {
		group.Go(func() error {
			failures[i] = c.crossExamineAt(ctx, c.g.screened(c.d, at), surprises, collections)
			if _, ok := errors.AsType[*proof](failures[i]); ok {
				cancel()
				return failures[i]
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.unsettled = errors.Join(failures...) != nil
	if listsSuspect && !slices.Contains(failures, nil) {
		return errors.Join(failures...)
	}
	return nil
}

func (c *check) crossExamineAt(ctx context.Context, r reader, surprises []finding, collections []ledger.HighWater) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, f := range surprises {
		group.Go(func() error { return unlessUnlisted(c.followUp(ctx, r, f)) })
	}
	for _, highWater := range collections {
		group.Go(func() error { return unlessUnlisted(c.compareList(ctx, r, highWater)) })
	}
	return group.Wait()
}

// unlessUnlisted also drops the refusal of an upstream that is known not to be clean.
func unlessUnlisted(err error) error {
	if errors.Is(err, errPoisoned) || errors.Is(err, errDiverged) {
		return nil
	}
	return unlessSkipped(err)
}

// surprises returns the suspects, which another apiserver may have shown, and the newest surprising findings.
func (c *check) surprises() (picked []finding) {
	slices.SortFunc(c.findings, func(a, b finding) int { return newestFirst(a.record, b.record) })
	for _, suspects := range []bool{true, false} {
		left := maxSurprises
		for _, f := range c.findings {
			if suspect := slices.Contains(c.suspects, f.Key); suspect == suspects && left > 0 && f.Exists() && (suspect || f.surprising()) {
				picked, left = append(picked, f), left-1
			}
		}
	}
	return picked
}

// collections returns the high waters to compare with lists: the highest, and those of whatever looks odd.
func (c *check) collections(surprises []finding) (picked []ledger.HighWater) {
	c.g.mu.Lock()
	defer c.g.mu.Unlock()
	reach := reach{reader: c.reader, verb: "list"}
	var highest ledger.HighWater
	for name, r := range c.g.records.resources {
		switch {
		case slices.ContainsFunc(c.suspects, func(key ledger.Key) bool { return key.Resource == name }):
			picked = append(picked, r.HighWater)
		case !c.usable(r) || len(reach.namespaces(name)) == 0 || time.Since(r.unlisted) < brokenRetry:
		case slices.ContainsFunc(surprises, func(f finding) bool { return f.Resource == name }):
			picked = append(picked, r.HighWater)
		case r.Revision > highest.Revision:
			highest = r.HighWater
		}
	}
	if highest.Revision > 0 {
		picked = append(picked, highest)
	}
	return picked
}

// compareList judges a collection's revision, and raises the high water to it.
func (c *check) compareList(ctx context.Context, r reader, highWater ledger.HighWater) error {
	got, err := r.list(ctx, highWater.Ref, quorum)
	evidence := consistency.JudgeList(highWater.Revision, got.listed)
	c.g.locked(func() {
		known, s := c.g.records.resources[highWater.Resource], c.g.scope(highWater.Resource)
		switch {
		case known == nil || s.fence() != 0 || s.renewedAfter(c.begun):
		case err == nil:
			c.listed = true
			c.g.records.raise(highWater.Ref, got.listed, time.Now())
			s.home.shown = max(s.home.shown, got.listed)
		case errors.Is(err, errUnserved), errors.Is(err, errBroken):
			known.unlisted = time.Now()
		}
	})
	if err != nil {
		return err
	}
	got.Sighting = consistency.Sighting{Revision: got.listed}
	return proved(evidence, highWater.Ref, consistency.Sighting{Revision: highWater.Revision}, got)
}

// followUp asks one apiserver about an object again, and then whether its lists agree with its storage.
func (c *check) followUp(ctx context.Context, r reader, f finding) error {
	got, err := r.get(ctx, f.Ref)
	if err != nil || got.unserved {
		return err
	}
	if err := proved(c.judge(f.record, got), f.Ref, f.Sighting, got); err != nil {
		return err
	}
	// Storage that is not known to be kube-apiserver's may show each caller something else.
	if c.d == c.g.core && f.State == ledger.Live && !f.got.unserved {
		if err := proved(consistency.JudgeReturn(f.Sighting, f.got.Sighting, got.Sighting), f.Ref, got.Sighting, f.got); err != nil {
			return err
		}
	}
	return r.try(ctx, "list", f.Ref, func(l line) error { return c.compareRounds(ctx, l, f.Ref) })
}

// compareRounds reads an object by gets and lists in turn, for as long as they disagree in the same way.
func (c *check) compareRounds(ctx context.Context, l line, ref ledger.Ref) error {
	got, err := l.get(ctx, ref, quorum)
	if err != nil {
		return err
	}
	l.link = got.link
	reads := []consistency.Sighting{got.Sighting}
	for range rounds {
		listed, err := l.list(ctx, ref, quorum)
		// An aggregated API may hide from a list what it gives to a get.
		if err != nil || listed.Sighting == got.Sighting || !listed.Exists() && c.d != c.g.core {
			return err
		}
		if err := sleep(ctx, roundPause); err != nil {
			return err
		}
		if got, err = l.get(ctx, ref, quorum); err != nil || got.unserved {
			return err
		}
		reads = append(reads, listed.Sighting, got.Sighting)
	}
	return proved(consistency.JudgeRounds(reads), ref, reads[1], got)
}
