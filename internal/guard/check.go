package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	maxSuspects = 16
	// maxUnsettled is how many background checks in a row wait for an apiserver that does not answer lists.
	maxUnsettled = 15
	// concurrentProbes is how many gets one check or survey has under way.
	concurrentProbes = 8
	// webhookTimeout is how long a custom resource's conversion webhook may hold up the core's check.
	webhookTimeout = time.Second
	// brokenRetry is how often the background check tries a broken resource again.
	brokenRetry = 10 * time.Second
)

// A brief says why a check is made.
type brief struct {
	// thorough is for a reason to think that something happened to storage, and for the background check.
	thorough bool
	// patrol is for the background check, for which nobody waits.
	patrol bool
	// suspects are objects and, without a name, resources, of which traffic over link showed something odd.
	suspects []ledger.Key
	link     *upstream.Link
}

func (b *brief) add(other brief) {
	b.thorough, b.link = b.thorough || other.thorough, cmp.Or(other.link, b.link)
	for _, key := range other.suspects {
		if (len(b.suspects) < maxSuspects || key.Name == "") && !slices.Contains(b.suspects, key) {
			b.suspects = append(b.suspects, key)
		}
	}
}

// A proof is evidence on its way out of a check, which it ends as an error would.
type proof struct {
	ledger.Evidence
	link *upstream.Link
}

func (p *proof) Error() string { return p.String() }

// proved returns a proof if there is evidence, and otherwise nil.
func proved(kind consistency.Evidence, ref ledger.Ref, recorded consistency.Sighting, found reply) error {
	if kind == "" {
		return nil
	}
	evidence := ledger.Evidence{Kind: kind, Upstream: found.link.Upstream().URL(), Object: ref, Recorded: recorded, Found: found.Sighting}
	return &proof{evidence, found.link}
}

// A check is one comparison of a domain's records with storage.
type check struct {
	reader
	brief
	d     *domain
	begun time.Time
	// vouched is the time up to which an earlier check has vouched for the records.
	vouched time.Time

	mu       sync.Mutex
	findings []finding
	// anchored is set once an object that an earlier check vouched for is found as it was. Storage then still holds
	// everything up to that object's revision.
	anchored bool
	// listed is set once a list has agreed with a high water. The guard's lock guards it.
	listed bool
	// unsettled is set if some apiserver did not answer the lists in time, so that a later check must repeat them.
	unsettled bool
}

// A finding is a record and what a quorum get showed of it.
type finding struct {
	record
	got reply
}

// surprising reports whether a finding is no evidence and yet could be a rollback's doing.
func (f finding) surprising() bool {
	return f.State == ledger.Live && f.got.UID != f.UID || f.State == ledger.Deleting && f.got.Sighting == f.Sighting
}

// check checks a domain, and opens an incident if it finds evidence. An error means that storage gave no answer.
func (g *Guard) check(d *domain, at target, b brief) error {
	c := &check{reader: g.screened(d, at), brief: b, d: d}
	var idle bool
	g.locked(func() {
		c.begun, c.vouched = time.Now(), d.passed
		idle = d.open != 0 || d.unprotected != "" || d != g.events && g.follows(d) && g.core.open != 0
	})
	if idle {
		return nil
	}
	err := c.run(g.ctx)
	if found, ok := errors.AsType[*proof](err); ok {
		err = g.convict(found, c.begun)
	} else if err == nil {
		g.locked(c.record)
	}
	g.locked(func() { g.tallyCheck(d, at, err) })
	return err
}

func (c *check) run(ctx context.Context) error {
	if err := c.walk(ctx); err != nil {
		return err
	}
	return c.crossExamine(ctx)
}

// record takes what a check that passed has learned. The caller holds the guard's lock.
func (c *check) record() {
	g, d, now := c.g, c.d, time.Now()
	if d.since.After(c.begun) || d.open != 0 {
		return
	}
	settled := c.settles()
	for _, f := range c.findings {
		if known, _ := g.records.find(f.Key); known == f.record && (settled || !f.surprising()) {
			if object := f.updated(); object != f.Object {
				g.records.put(object, now)
			}
		}
		if f.Ref == kubeSystem && !g.records.cluster.Exists() && f.got.Exists() {
			g.records.cluster, g.records.changed = f.got.Sighting, true
		}
	}
	if c.thorough && c.begun.After(d.cleared) {
		d.cleared = c.begun
	}
	if len(c.findings) > 0 && c.begun.After(d.passed) {
		d.passed = c.begun
	}
	if (len(c.findings) > 0 || c.listed) && c.begun.After(d.lastGood) {
		d.lastGood = c.begun
	}
}

// settles reports whether the check's surprises count as explained. The caller holds the guard's lock.
func (c *check) settles() bool {
	if c.patrol && c.at == (target{}) {
		if c.d.unsettled++; !c.unsettled {
			c.d.unsettled = 0
		}
	}
	return !c.unsettled || c.d.unsettled > maxUnsettled
}

// updated is the record as the finding leaves it.
func (f finding) updated() ledger.Object {
	object := f.Object
	switch {
	case f.got.Revision != 0:
		object.Sighting, object.State = f.got.Sighting, ledger.Live
	case f.State == ledger.Live:
		object.State = ledger.Missing
	}
	return object
}

// examine gets objects and judges them.
func (c *check) examine(ctx context.Context, records []record) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentProbes)
	for _, known := range records {
		group.Go(func() error {
			got, err := c.getUnlessBroken(ctx, known.Ref)
			if err != nil {
				return unlessSkipped(err)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.findings = append(c.findings, finding{known, got})
			c.anchored = c.anchored || c.isAnchor(known) && got.Sighting == known.Sighting
			return proved(c.judge(known, got), known.Ref, known.Sighting, got)
		})
	}
	return group.Wait()
}

func (c *check) judge(known record, got reply) consistency.Evidence {
	evidence := consistency.JudgeGet(known.Sighting, got.Sighting)
	switch {
	case known.Ref == kubeSystem && !got.unserved:
		return cmp.Or(consistency.JudgeCluster(known.Sighting, got.Sighting), evidence)
	case evidence != "" && known.Ref == c.g.config.Heartbeat.ref():
		return consistency.HeartbeatWentBack
	default:
		return evidence
	}
}

// unlessSkipped drops the errors of probes that cannot be made, which the status reports.
func unlessSkipped(err error) error {
	if errors.Is(err, errRefused) || errors.Is(err, errBroken) || errors.Is(err, errUnserved) {
		return nil
	}
	return err
}

// getUnlessBroken is a get that tells one broken resource from storage that does not answer.
func (c *check) getUnlessBroken(ctx context.Context, ref ledger.Ref) (reply, error) {
	// Only a custom resource has a webhook that can hang.
	webhook := c.d == c.g.core && !BuiltIn(ref.Resource.Group)
	attempt := func() (reply, error) {
		if !webhook {
			return c.get(ctx, ref)
		}
		ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
		defer cancel()
		return c.get(ctx, ref)
	}
	got, err := attempt()
	if err != nil && !errors.Is(err, errRefused) && (webhook || errors.Is(err, errBroken)) {
		if _, err := c.get(ctx, kubeSystem); unlessSkipped(err) != nil {
			return reply{}, err
		}
		if got, err = attempt(); webhook && unlessSkipped(err) != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w: %w", errBroken, err)
		}
	}
	c.g.noteHealth(ref.Resource, err)
	return got, err
}

// noteHealth records whether a resource answers.
func (g *Guard) noteHealth(name ledger.Resource, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch r := g.records.resources[name]; {
	case r == nil:
	case err == nil:
		r.broken, r.problem = time.Time{}, ""
	case errors.Is(err, errBroken):
		r.broken, r.problem = time.Now(), err.Error()
	}
}

// usable reports whether the check should probe a resource. The caller holds the guard's lock.
func (c *check) usable(r *resource) bool {
	return c.g.scope(r.Resource).home == c.d && (r.broken.IsZero() || c.patrol && time.Since(r.broken) > brokenRetry)
}
