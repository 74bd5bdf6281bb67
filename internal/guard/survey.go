package guard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	surveyTimeout = 2 * time.Minute
	surveyStride  = 64
	// enoughIntact objects in a row end a survey: what is older than all of them was in the snapshot.
	enoughIntact = 1000
	// missingMemory is how long an object that a check found missing may still turn out to be a rollback's loss.
	missingMemory = time.Minute
)

// A survey compares a domain's inventory with storage, newest first. It uses gets, since lists may show the lost history.
type survey struct {
	reader
	dating
	blindSpots
	records []record
	vouched time.Time
	full    bool // the inventory was at its limit

	unread map[ledger.Resource]int
}

// newSurvey copies the records, which the next epoch will drop. The caller holds g.mu.
func (g *Guard) newSurvey(d *domain, at target) *survey {
	s := &survey{
		reader: reader{g: g, at: at}, vouched: d.passed, unread: map[ledger.Resource]int{},
		dating: g.newDating(d), blindSpots: g.blindSpots(d),
		full: g.records.slots >= g.records.limit-g.records.limit/100,
	}
	covered := g.covers(d)
	for _, r := range g.records.resources {
		if !covered(groupResource(r.Resource)) {
			continue
		}
		for _, e := range r.objects {
			if e.state != ledger.Missing || e.seen.IsZero() || time.Since(e.seen) < missingMemory {
				s.records = append(s.records, r.record(e))
			}
		}
	}
	return s
}

// run adds the losses, and what is not known, to an account.
func (s *survey) run(ctx context.Context, account ledger.Incident) ledger.Incident {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	slices.SortFunc(s.records, newestFirst)
	var findings []finding
	left, intact := s.records, 0
	for len(left) > 0 && intact < enoughIntact && ctx.Err() == nil {
		stride := left[:min(len(left), surveyStride)]
		found, err := s.read(ctx, stride)
		if err != nil {
			s.at = s.at.widened()
			_ = sleep(ctx, checkInterval/4)
			continue
		}
		for _, f := range found {
			if intact++; f.fate() != "" {
				intact = 0
			}
		}
		findings, left = append(findings, found...), left[len(stride):]
	}
	account.Survived = s.survived(findings)
	for _, f := range findings {
		// An object that was in the snapshot as pawl last saw it, and is gone, was deleted.
		if fate := f.fate(); fate != "" && (fate != ledger.Vanished || f.Revision > account.Survived) {
			account.Lost = append(account.Lost, ledger.Loss{Object: f.Ref, Fate: fate, Recorded: f.Sighting, Found: f.got.Sighting, Unserved: f.got.unserved})
		}
	}
	account.Gaps = s.gaps(account.Lost, len(left), intact >= enoughIntact)
	if intact >= enoughIntact {
		left = nil
	}
	account.Incomplete = s.incomplete(left)
	account.Bounds = s.bounds(ctx, findings, account.Survived)
	return s.blindSpots.addTo(account)
}

// incomplete returns the resources in which the survey may have missed a loss.
func (s *survey) incomplete(unexamined []record) []ledger.Resource {
	if s.full {
		return []ledger.Resource{ledger.AnyResource}
	}
	missed := maps.Clone(s.unread)
	for _, known := range unexamined {
		missed[known.Resource]++
	}
	return slices.SortedFunc(maps.Keys(missed), func(a, b ledger.Resource) int { return cmp.Compare(a.String(), b.String()) })
}

// widened is where to go on when a target has stopped answering.
func (t target) widened() target {
	if t.link != nil {
		return target{upstream: t.upstream}
	}
	return target{}
}

// read gets records, in order. An error means that storage does not answer.
func (s *survey) read(ctx context.Context, records []record) ([]finding, error) {
	findings, failures := make([]finding, len(records)), make([]error, len(records))
	var group errgroup.Group
	group.SetLimit(concurrentProbes)
	for i, known := range records {
		group.Go(func() error {
			findings[i].record = known
			findings[i].got, failures[i] = s.get(ctx, known.Ref)
			return unlessSkipped(failures[i])
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var read []finding
	for i, f := range findings {
		if failures[i] != nil {
			s.unread[f.Resource]++
		} else {
			read = append(read, f)
		}
	}
	return read, nil
}

// fate is what a rollback seems to have done to the object, or "".
func (f finding) fate() ledger.Fate {
	older := consistency.JudgeGet(f.Sighting, f.got.Sighting) != ""
	switch deleted := f.State == ledger.Deleted || f.State == ledger.Deleting; {
	case deleted && (older || f.State == ledger.Deleting && f.got.Sighting == f.Sighting):
		return ledger.Resurrected
	case deleted:
		return ""
	case f.got.UID != f.UID:
		return ledger.Vanished
	case older:
		return ledger.Reverted
	default:
		return ""
	}
}

// survived returns the highest revision that is surely of the old history and still there. Findings are newest first.
func (s *survey) survived(findings []finding) (revision consistency.Revision) {
	for _, f := range findings {
		switch {
		case consistency.JudgeGet(f.Sighting, f.got.Sighting) != "":
			revision = 0 // What was found above this was written after the rollback.
		case revision == 0 && f.State == ledger.Live && f.got.Sighting == f.Sighting && f.seen.Before(s.vouched):
			revision = f.Revision
		}
	}
	return revision
}

func (s *survey) gaps(lost []ledger.Loss, unexamined int, enough bool) []string {
	gaps := []string{"pawl knows only the objects that passed through it, as it last saw them. Others may be lost too."}
	if slices.ContainsFunc(lost, func(l ledger.Loss) bool { return l.Fate == ledger.Vanished }) {
		gaps = append(gaps, "An object that was deleted without pawl seeing it can be listed as vanished.")
	}
	if s.full {
		gaps = append(gaps, "The inventory was full, so objects that had not changed for longest were no longer in it.")
	}
	if len(lost) > ledger.MaxLosses {
		gaps = append(gaps, fmt.Sprintf("Of %d lost objects, only the %d most recently changed are listed.", len(lost), ledger.MaxLosses))
	}
	if unexamined > 0 && enough {
		gaps = append(gaps, fmt.Sprintf("%d older objects were not examined, since the %d before them were intact.", unexamined, enoughIntact))
	} else if unexamined > 0 {
		gaps = append(gaps, fmt.Sprintf("%d objects were not examined within %s.", unexamined, surveyTimeout))
	}
	var unread []string
	for resource, count := range s.unread {
		unread = append(unread, fmt.Sprintf("%d %s could not be read: pawl may not get them, or the resource is broken.", count, resource))
	}
	slices.Sort(unread)
	return append(gaps, unread...)
}
