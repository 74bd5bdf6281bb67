// Package survey finds what a rollback has lost, and the time that storage went back to.
package survey

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// timeout counts only the steps that storage answers. Apiservers are often down just after a restore, and
	// outagePatience covers that too.
	timeout, outagePatience = 2 * time.Minute, time.Hour
	// A step is so many gets, a few at a time.
	stepSize, concurrentGets = 64, 8
	// Each pause before a step is tried again is longer by retryPause.
	retryPause, maxPause = 250 * time.Millisecond, 4 * time.Second
	// maxFailures of one step in a row, while storage answers for others, leave out the resources that fail.
	maxFailures = 3
	// enoughIntact objects in a row end a survey: what is older than all of them was in the snapshot.
	enoughIntact = 1000
	// missingMemory is how long an object that a check found missing may still turn out to be a rollback's loss.
	missingMemory = time.Minute
)

// A Reader makes one read. If into is not nil, it decodes the object there in a form that accept names.
type Reader func(ctx context.Context, read rules.Read, accept string, into any) rules.Answer

// A Survey compares a domain's inventory with storage, newest first. It uses gets, since lists may show the lost history.
type Survey struct {
	rules.Fence
	read    Reader
	records []inventory.Record
	full    bool // the inventory was at its limit
	unread  map[ledger.Resource]int
	broken  map[ledger.Resource]bool
}

// A finding is a record and what a quorum get showed of it.
type finding struct {
	inventory.Record
	got rules.Answer
}

// New copies the records, which the next epoch will drop.
func New(fence rules.Fence, from *inventory.Inventory, now time.Time, read Reader) *Survey {
	s := &Survey{Fence: fence, read: read, full: from.Full(), unread: map[ledger.Resource]int{}, broken: map[ledger.Resource]bool{}}
	for resource := range from.Resources() {
		if fence.Resources(resource) {
			s.records = slices.AppendSeq(slices.AppendSeq(s.records, from.Newest(resource, true)), from.Newest(resource, false))
		}
	}
	s.records = slices.DeleteFunc(s.records, func(r inventory.Record) bool {
		return r.State == ledger.Missing && !r.Seen.IsZero() && now.Sub(r.Seen) >= missingMemory
	})
	return s
}

// Run returns an account of the losses, and of what is not known.
func (s *Survey) Run(ctx context.Context) ledger.Incident {
	ctx, cancel := context.WithTimeout(ctx, outagePatience)
	defer cancel()
	slices.SortFunc(s.records, inventory.NewestFirst)
	var findings []finding
	var spent time.Duration
	left, intact := s.records, 0
	for len(left) > 0 && intact < enoughIntact && spent < timeout {
		step := left[:min(len(left), stepSize)]
		found, took := s.insist(ctx, step)
		if spent += took; ctx.Err() != nil {
			break
		}
		for _, f := range found {
			if intact++; f.fate() != "" {
				intact = 0
			}
		}
		findings, left = append(findings, found...), left[len(step):]
	}
	account := ledger.Incident{Domain: s.Incident.Domain, Epoch: s.Incident.Epoch, Survived: s.survived(findings), Watches: s.Watches}
	for _, f := range findings {
		// An object that was in the snapshot as pawl last saw it, and is gone, was deleted.
		if fate := f.fate(); fate != "" && (fate != ledger.Vanished || f.Revision > account.Survived) {
			account.Lost = append(account.Lost, ledger.Loss{
				Object: f.Ref, Fate: fate, Recorded: f.Sighting, Found: f.got.Sighting, Unserved: f.got.Outcome == rules.Unserved,
			})
		}
	}
	if account.Gaps = s.gaps(account.Lost, len(left), intact >= enoughIntact); intact >= enoughIntact {
		left = nil
	}
	account.Incomplete, account.Bounds = s.incomplete(left), s.bounds(ctx, findings, account.Survived)
	return account
}

// incomplete returns the resources in which the survey may have missed a loss.
func (s *Survey) incomplete(unexamined []inventory.Record) []ledger.Resource {
	if s.full {
		return []ledger.Resource{ledger.AnyResource}
	}
	missed := slices.AppendSeq(slices.Clone(s.Unrecorded), maps.Keys(s.unread))
	for _, known := range unexamined {
		missed = append(missed, known.Resource)
	}
	slices.SortFunc(missed, ledger.Resource.Compare)
	return slices.Clone(slices.Compact(missed))
}

// widen goes on from a link that has stopped answering to its upstream, and from that to any.
func (s *Survey) widen() {
	if s.At.Link == nil {
		s.At.Upstream = ""
	}
	s.At.Link = nil
}

// insist gets records until none fails or ctx ends. It returns how long the last try took.
func (s *Survey) insist(ctx context.Context, records []inventory.Record) ([]finding, time.Duration) {
	for pause, failures := retryPause, 0; ; pause = min(pause+retryPause, maxPause) {
		began := time.Now()
		found, failed := s.getAll(ctx, records)
		if len(failed) == 0 {
			return found, time.Since(began)
		}
		if failures++; len(found) == 0 && !s.storageAnswers(ctx) {
			failures = 0
		}
		if failures >= maxFailures {
			for _, f := range failed {
				// A throttled read says nothing of its resource.
				s.broken[f.Resource] = f.got.Outcome != rules.Throttled
			}
		}
		s.widen()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, 0
		}
	}
}

func (s *Survey) storageAnswers(ctx context.Context) bool {
	return s.Resources(rules.KubeSystem.Resource) && s.get(ctx, rules.KubeSystem, "", nil).Outcome == rules.Answered
}

// getAll gets records, in order. Unless some have failed, it counts those that cannot be read.
func (s *Survey) getAll(ctx context.Context, records []inventory.Record) (found, failed []finding) {
	findings := make([]finding, len(records))
	var group errgroup.Group
	group.SetLimit(concurrentGets)
	for i, known := range records {
		if findings[i] = (finding{known, rules.Answer{Outcome: rules.Broken}}); !s.broken[known.Resource] {
			group.Go(func() error {
				findings[i].got = s.get(ctx, known.Ref, "", nil)
				return nil
			})
		}
	}
	_ = group.Wait() // None returns an error.
	var unread []finding
	for _, f := range findings {
		switch outcome := f.got.Outcome; {
		case outcome >= rules.Failed:
			failed = append(failed, f)
		case outcome == rules.Refused, outcome == rules.Broken:
			unread = append(unread, f)
		default:
			found = append(found, f)
		}
	}
	for _, f := range unread {
		if len(failed) == 0 {
			s.unread[f.Resource]++
		}
	}
	return found, failed
}

func (s *Survey) get(ctx context.Context, ref ledger.Ref, accept string, into any) rules.Answer {
	return s.read(ctx, rules.Read{Verb: rules.Get, Ref: ref, At: s.At}, accept, into)
}
