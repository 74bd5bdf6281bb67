package guard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Status describes the guard.
type Status struct {
	Domains []DomainStatus
	// Objects is the size of the inventory.
	Objects int
	// Passed and Failed count the checks that got an answer, and those that got none.
	Passed, Failed uint64
	Missing        []Missing
	Skipped        []Skipped
	// LedgerError and HeartbeatError are empty while writes succeed.
	LedgerError, HeartbeatError string
}

// Missing is a permission that pawl's own credential lacks, such as "get namespaces kube-system", and what that costs.
type Missing struct{ Permission, Cost string }

// Skipped is a broken resource, which checks leave out.
type Skipped struct{ Resource, Problem string }

// DomainStatus describes a domain.
type DomainStatus struct {
	Name  string
	Epoch uint64
	// Incident is the id of the open incident that fences it, or 0.
	Incident  uint64
	HighWater consistency.Revision
	// LastCheck is when the latest check that passed began.
	LastCheck time.Time
	// Poisoned lists the upstreams that hold a lost history.
	Poisoned []string
	// NoneClean is set if there are such upstreams, and no other can serve lists and watches.
	NoneClean bool
	// Unprotected says why the domain is not guarded, or is empty.
	Unprotected string
}

// tally is the guard's counts, and the latest error of each thing that it keeps doing.
type tally struct {
	passed, failed                        uint64
	records, incidents, shared, heartbeat string
	recordsTried                          time.Time
	watches                               census
}

// report keeps an error for the status, and logs when failing starts and ends. The caller holds g.mu.
func (g *Guard) report(slot *string, what string, err error) {
	switch {
	case g.ctx.Err() != nil:
	case err != nil && *slot == "":
		g.config.Log.Error(what+" is failing; traffic goes on", "error", err)
	case err == nil && *slot != "":
		g.config.Log.Info(what + " works again")
	}
	if *slot = ""; err != nil {
		*slot = err.Error()
	}
}

// tallyCheck counts a check. Storage that no apiserver can reach may be in the middle of a restore. The caller holds g.mu.
func (g *Guard) tallyCheck(d *domain, at target, err error) {
	if err == nil {
		g.tally.passed++
		g.noteWatches(d)
		return
	}
	g.tally.failed++
	if answer, ok := errors.AsType[*statusError](err); at != (target{}) || ok && answer.code == http.StatusTooManyRequests {
		return
	}
	if !d.doubtful() && g.ctx.Err() == nil {
		g.config.Log.Warn("a check for rollbacks got no answer, so requests wait for the next", "domain", d.name, "error", err)
	}
	d.doubted = time.Now()
}

// Status describes the guard, from memory.
func (g *Guard) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := Status{
		Objects: g.records.count, Passed: g.tally.passed, Failed: g.tally.failed, Missing: g.missing(), Skipped: g.skipped(),
		LedgerError: cmp.Or(g.tally.incidents, g.tally.records, g.tally.shared), HeartbeatError: g.tally.heartbeat,
	}
	for _, d := range g.domains {
		if d.Backend == localBackend {
			continue
		}
		domain := DomainStatus{
			Name: d.name, Epoch: d.Epoch, Incident: d.open, HighWater: d.shown, LastCheck: d.lastGood,
			Poisoned: g.poisoned(d), Unprotected: d.unprotected,
		}
		domain.NoneClean = len(domain.Poisoned) > 0 && !g.anyClean(d)
		if d != g.events && g.follows(d) {
			domain.Incident = cmp.Or(d.open, g.core.open)
		}
		if d.servedPoison {
			domain.Unprotected = "lists and watches come from a poisoned upstream"
		}
		status.Domains = append(status.Domains, domain)
	}
	slices.SortFunc(status.Domains, func(a, b DomainStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

// poisoned needs g.mu.
func (g *Guard) poisoned(d *domain) (urls []string) {
	if len(d.history) == 0 {
		return nil
	}
	for _, s := range g.standings {
		if s.d == d && s.convicted() {
			urls = append(urls, s.upstream.URL())
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}

// missing needs g.mu.
func (g *Guard) missing() (all []Missing) {
	for missing := range g.denied {
		cost := "it is checked only with the credential of a caller whose request for it is open"
		switch {
		case missing.key == kubeSystem.Key:
			cost = "a wipe shows only in revisions"
		case g.isSentinel(missing.key):
			cost = "the heartbeat is not checked"
		case missing.key.Resource == apiServices:
			cost = "each custom or aggregated group is a domain of its own, which the core's incidents fence too"
		}
		all = append(all, Missing{missing.verb + " " + missing.key.String(), cost})
	}
	slices.SortFunc(all, func(a, b Missing) int { return cmp.Compare(a.Permission, b.Permission) })
	return all
}

// skipped needs g.mu.
func (g *Guard) skipped() (all []Skipped) {
	for name, r := range g.records.resources {
		if r.problem != "" {
			all = append(all, Skipped{name.String(), r.problem})
		}
	}
	slices.SortFunc(all, func(a, b Skipped) int { return cmp.Compare(a.Resource, b.Resource) })
	return all
}

// warnings says what still stands in the way after an acknowledgement.
func (g *Guard) warnings(incident ledger.Incident) (warnings []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := g.domain(incident.Domain)
	// They may hold the last copy of what was lost, and only the account knows whether it has been saved.
	wait := fmt.Sprintf("restart none until \"pawl incidents show %d\" says that the rescue is over", incident.ID)
	switch urls := strings.Join(g.poisoned(d), ", "); {
	case urls == "":
	case g.anyClean(d):
		warnings = append(warnings, fmt.Sprintf("the apiservers at %s hold the lost history, and pawl routes round them; %s", urls, wait))
	case g.latest(d).Ack.AllowPoisoned:
		warnings = append(warnings, fmt.Sprintf("no apiserver is clean: until one at %s is restarted, lists and watches may show lost objects; %s", urls, wait))
	default:
		warnings = append(warnings, fmt.Sprintf(
			"no apiserver is clean: lists and watches get 503 until one at %s is restarted, or you acknowledge with --allow-poisoned; %s", urls, wait))
	}
	if problem := cmp.Or(g.tally.incidents, g.tally.shared); problem != "" {
		warnings = append(warnings, "the acknowledgement holds for this process, but is not yet stored: "+problem)
	}
	return warnings
}
