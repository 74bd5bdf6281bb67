package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxPeerLinks is how many links behind a single address are asked for a second opinion.
const maxPeerLinks = 3

var (
	errPoisoned = apierrors.NewServiceUnavailable(
		"pawl: the apiserver's watch cache holds a history that storage has lost; restart it, and see \"pawl incidents list\"")
	// errElsewhere reaches a client if a balancer keeps leading to a poisoned apiserver, though there is a clean one.
	errElsewhere = wire.Retryable("no connection led to an apiserver that is free of a lost history; try again")
	errDiverged  = apierrors.NewServiceUnavailable(
		"pawl: the apiserver's storage holds another history than the others'; see \"pawl incidents list\"")
)

type standingKey struct {
	target
	d *domain
}

// A standing is what is known of one apiserver for one domain.
type standing struct {
	standingKey
	verdict verdict
	// convictedOn is the link over which poison showed. While it is open, that process has not been restarted.
	convictedOn *upstream.Link
	// served is set once a list or a watch was let through on the strength of a test.
	served bool
	// tested and vetted are when the latest test for poison, and the latest check that passed, began.
	tested, vetted time.Time
	// compared is when a test last got to compare revisions, and lent when a caller last came who may help it further.
	compared, lent   time.Time
	testing, vetting *flight
}

// standing needs g.mu.
func (g *Guard) standing(d *domain, at target) *standing {
	key := standingKey{at, d}
	s := g.standings[key]
	if s == nil {
		s = &standing{standingKey: key}
		g.standings[key] = s
	}
	return s
}

// current reports whether the verdict holds for a link, which may be nil. The caller holds g.mu.
func (s *standing) current(link *upstream.Link) bool {
	if len(s.d.history) == 0 {
		return true
	}
	// A watch cache that is rebuilt loses its poison, as after a restore that marks revisions compacted.
	settled := s.verdict == clean || s.verdict == inconclusive || time.Since(s.tested) < checkInterval && s.tested.After(s.lent)
	return settled && s.tested.After(s.d.retest) && (link == nil || s.tested.After(link.Dialed()))
}

func (s *standing) convicted() bool {
	return s.verdict >= poisoned && s.convictedOn != nil && !s.convictedOn.Closed()
}

// test returns the verdict on the apiserver behind a target, which it first renews if need be.
func (g *Guard) test(ctx context.Context, d *domain, at target, link *upstream.Link) (verdict, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s, asked := g.standing(d, at), time.Now()
	for !s.current(link) && !s.tested.After(asked) {
		running := g.join(&s.testing, func() error { return g.try(s) })
		g.mu.Unlock()
		err := running.wait(ctx)
		g.mu.Lock()
		if err != nil {
			return untested, err
		}
	}
	return s.verdict, nil
}

func (g *Guard) try(s *standing) error {
	t, begun := &trial{reader: reader{g: g, at: s.target}, d: s.d}, time.Now()
	var history []lostHistory
	g.locked(func() { history, t.compared = s.d.history, s.verdict == untested && s.compared.After(s.d.retest) })
	err := t.run(g.ctx, history)
	if found, ok := errors.AsType[*proof](err); ok {
		g.changedSides(s.d, found, begun)
	} else if err != nil {
		return err
	}
	// Clients that were shown the lost history must list again, as soon as there is something better to list from.
	g.renewIf(s.d, keepRecords, func() bool {
		g.sentence(s, t, begun)
		s.d.servedPoison = s.d.servedPoison || s.served && s.verdict >= poisoned
		s.served = s.served && s.verdict < poisoned
		return s.d.servedPoison && s.d.open == 0 && g.anyClean(s.d)
	})
	return nil
}

// changedSides handles storage that has the lost history again. Behind the fence that is a repair. After the
// acknowledgement it loses what controllers have done since, and is an incident of its own.
func (g *Guard) changedSides(d *domain, found *proof, begun time.Time) {
	g.open(d, found, func() bool {
		if latest := g.latest(d); d.open != 0 && latest.Opened.Before(begun) {
			gap := "Objects listed as vanished have since come back, as they do when a newer backup is restored."
			g.amend(ledger.Incident{Domain: latest.Domain, Epoch: latest.Epoch, Returned: true, Gaps: []string{gap}})
		}
		return !d.since.After(begun)
	})
}

// sentence records a trial's result. The caller holds g.mu.
func (g *Guard) sentence(s *standing, t *trial, begun time.Time) {
	before := s.verdict
	switch {
	case t.verdict >= poisoned:
		s.verdict, s.convictedOn = t.verdict, t.link
	case t.verdict == clean:
		s.verdict, s.convictedOn = clean, nil
	case s.convicted():
	case g.convictAt(s.d, s.upstream):
		// Poison never heals, and this may be the same process.
		s.verdict, s.convictedOn = poisoned, nil
	default:
		s.verdict, s.convictedOn = t.verdict, nil
	}
	if s.tested = begun; t.compared {
		s.compared = begun
	}
	if s.verdict < poisoned {
		return
	}
	latest, url := g.latest(s.d), s.upstream.URL()
	account := ledger.Incident{Domain: latest.Domain, Epoch: latest.Epoch, Poisoned: []string{url}}
	if s.verdict == diverged {
		account.Gaps = []string{fmt.Sprintf(
			"The storage behind %s holds the other history, so etcd's members have diverged. pawl will not use it while they differ.", url)}
	}
	if !slices.Contains(latest.Poisoned, url) || s.verdict == diverged && before != diverged {
		g.config.Log.Warn("an upstream holds the lost history", "upstream", url, "incident", latest.ID, "inStorage", s.verdict == diverged)
		g.amend(account)
	}
}

// latest returns a domain's last incident. The caller holds g.mu.
func (g *Guard) latest(d *domain) ledger.Incident {
	for _, incident := range slices.Backward(g.incidents) {
		if incident.Domain == d.name {
			return incident
		}
	}
	return ledger.Incident{}
}

// convictAt reports whether a process that showed poison still runs at an address. The caller holds g.mu.
func (g *Guard) convictAt(d *domain, u *upstream.Upstream) bool {
	for _, s := range g.standings {
		if s.d == d && s.upstream == u && s.convicted() {
			return true
		}
	}
	return false
}

// anyClean reports whether some apiserver that can be reached showed no poison. The caller holds g.mu.
func (g *Guard) anyClean(d *domain) bool {
	ready := g.config.Pool.Ready()
	for _, s := range g.standings {
		reachable := s.link != nil && s.link.Usable() || s.link == nil && slices.Contains(ready, s.upstream)
		if s.d == d && s.verdict < poisoned && s.tested.After(d.retest) && reachable {
			return true
		}
	}
	return false
}

// peers returns targets that between them reach the apiservers that pawl knows, and among them that of also, if not nil.
func (g *Guard) peers(d *domain, also *upstream.Link) (targets []target) {
	for _, u := range g.config.Pool.Ready() {
		targets = append(targets, target{upstream: u})
	}
	if also != nil && also.Usable() && !slices.Contains(targets, g.targetOf(also)) {
		targets = append(targets, g.targetOf(also))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.standings {
		if s.d == d && s.link != nil && s.link != also && s.link.Usable() && s.verdict < poisoned && len(targets) <= maxPeerLinks {
			targets = append(targets, s.target)
		}
	}
	if len(targets) == 0 {
		return []target{{}}
	}
	return targets
}

// screened returns a reader that takes no list from a poisoned apiserver, and nothing from a diverged one.
func (g *Guard) screened(d *domain, at target) reader {
	return reader{g: g, at: at, screen: func(ctx context.Context, link *upstream.Link, cached bool) error {
		verdict, err := g.test(ctx, d, g.targetOf(link), link)
		switch {
		case verdict == diverged:
			return errDiverged
		case verdict == poisoned && cached:
			return errPoisoned
		default:
			return err
		}
	}}
}
