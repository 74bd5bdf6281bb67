package guard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A census is the resources that have an open watch, and whether one of their watches covers every object.
type census struct {
	taken time.Time
	whole map[ledger.Resource]bool
	// noted are the domains that have taken their part.
	noted map[*domain]bool
}

// noteWatches keeps what is being watched while a domain is known to be sound. By the time that a rollback shows, the
// outage around it may have ended every watch. The caller holds g.mu.
func (g *Guard) noteWatches(d *domain) {
	if time.Since(g.tally.watches.taken) >= checkInterval/2 {
		g.tally.watches = g.takeCensus()
	}
	if d.open != 0 || d == g.events || g.tally.watches.noted[d] {
		return
	}
	g.tally.watches.noted[d] = true
	var watches ledger.Watches
	for resource, whole := range g.tally.watches.whole {
		switch {
		case !slices.Contains(g.scope(resource).all(), d):
		case whole:
			watches.Whole = append(watches.Whole, resource)
		default:
			watches.Partial = append(watches.Partial, resource)
		}
	}
	slices.SortFunc(watches.Whole, compareResources)
	slices.SortFunc(watches.Partial, compareResources)
	if !slices.Equal(watches.Whole, d.Watches.Whole) || !slices.Equal(watches.Partial, d.Watches.Partial) {
		d.Watches, g.records.changed = watches, true
	}
}

// takeCensus needs g.mu. It counts only resources on record, which bounds it whatever names clients make up.
func (g *Guard) takeCensus() census {
	c := census{taken: time.Now(), whole: map[ledger.Resource]bool{}, noted: map[*domain]bool{}}
	for p := range g.passes {
		if resource := p.resource(); p.request.Verb == Watch && g.records.resources[resource] != nil {
			c.whole[resource] = c.whole[resource] || p.request.Namespace == "" && p.request.Name == ""
		}
	}
	return c
}

func compareResources(a, b ledger.Resource) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
}

// noteUnrecorded remembers that a resource has an object of which the inventory holds nothing. The caller holds g.mu.
func (g *Guard) noteUnrecorded(d *domain, resource ledger.Resource) {
	if len(d.Unrecorded) < maxResources && !slices.Contains(d.Unrecorded, resource) {
		d.Unrecorded, g.records.changed = append(slices.Clip(d.Unrecorded), resource), true
	}
}

// blindSpots are what limits an inventory beside its size.
type blindSpots struct {
	watches    ledger.Watches
	unrecorded []ledger.Resource
}

// blindSpots needs g.mu.
func (g *Guard) blindSpots(d *domain) blindSpots {
	spots, covered := blindSpots{watches: d.Watches}, g.covers(d)
	for _, home := range g.domains {
		for _, resource := range home.Unrecorded {
			if covered(groupResource(resource)) {
				spots.unrecorded = append(spots.unrecorded, resource)
			}
		}
	}
	slices.SortFunc(spots.unrecorded, compareResources)
	return spots
}

func (b blindSpots) addTo(account ledger.Incident) ledger.Incident {
	more := ledger.Incident{Watches: b.watches, Incomplete: b.unrecorded}
	for _, resource := range b.unrecorded {
		more.Gaps = append(more.Gaps, fmt.Sprintf(
			"pawl has no record of some %s: they were deleted before it saw them, or have names of about %d bytes or more.", resource, maxIdentity))
	}
	return account.Merged(more)
}
