package admin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/pawl-proxy/pawl/internal/checklist"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const (
	concurrentGets = 8
	// maxFailures is how often a resource may fail before its other objects are left unchecked.
	maxFailures = 16
	// maxFieldBytes bounds the fields of one account.
	maxFieldBytes = 4 << 20
)

// A lossCheck compares an incident's losses with storage. It gets each, since a list may come from a poisoned cache.
type lossCheck struct {
	incident   ledger.Incident
	inspection Inspection
	mayRead    func(manifests.Object) bool

	mu       sync.Mutex
	failures map[ledger.Resource]int
	causes   map[ledger.Resource]string
	// withheld and cut count the objects whose fields are left out, for the caller's rights and for their size.
	withheld, cut, fieldBytes int
}

// checkLosses sets each loss's state, as far as ctx allows, beginning with those that only a person would repair.
func (d *draft) checkLosses(ctx context.Context, inspection Inspection, mayRead func(manifests.Object) bool) {
	c := &lossCheck{
		incident: d.Incident, inspection: inspection, mayRead: mayRead,
		failures: map[ledger.Resource]int{}, causes: map[ledger.Resource]string{},
	}
	var first, later []*checklist.Loss
	for i := range d.Losses {
		if loss := &d.Losses[i]; loss.NeedsPerson() {
			first = append(first, loss)
		} else {
			later = append(later, loss)
		}
	}
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for _, loss := range slices.Concat(first, later) {
		if ctx.Err() == nil && c.worthTrying(loss.Object.Resource) {
			gets.Go(func() error {
				c.check(ctx, loss)
				return nil
			})
		}
	}
	_ = gets.Wait()
	c.report(d)
}

func (c *lossCheck) worthTrying(resource ledger.Resource) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failures[resource] < maxFailures
}

func (c *lossCheck) check(ctx context.Context, loss *checklist.Loss) {
	var saved []byte
	ref := loss.Object
	if loss.Comparable() {
		ref = loss.Copy.Ref // Another API version may have other fields.
	}
	stored, err := c.inspection.Stored(ctx, ref, loss.Comparable())
	if err == nil && loss.Comparable() {
		saved, err = loss.Copy.Content()
	}
	if err == nil {
		err = loss.Judge(c.incident, stored, saved)
	}
	withheld := len(loss.Fields) > 0 && !c.mayRead(loss.Copy.Object())

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil && ctx.Err() == nil:
		c.failures[ref.Resource]++
		c.causes[ref.Resource] = err.Error()
	case withheld:
		loss.Fields, loss.MoreFields = nil, 0
		c.withheld++
	case len(loss.Fields) > 0 && c.fieldBytes > maxFieldBytes:
		loss.Fields, loss.MoreFields = nil, 0
		c.cut++
	}
	for _, field := range loss.Fields {
		c.fieldBytes += proto.Size(field)
	}
}

// report says what was not checked, once for each cause.
func (c *lossCheck) report(d *draft) {
	const late = "time ran out; raise --request-timeout"
	objects, resources := map[string]int{}, map[string]map[string]bool{}
	for _, loss := range d.Losses {
		if loss.State != checklist.Unchecked {
			continue
		}
		cause, failed := c.causes[loss.Object.Resource]
		if !failed {
			cause = late
		}
		if objects[cause]++; resources[cause] == nil {
			resources[cause] = map[string]bool{}
		}
		resources[cause][loss.Object.Resource.String()] = true
	}
	for _, cause := range slices.Sorted(maps.Keys(objects)) {
		d.cannotf("What has become of %d of the lost objects (%s): %s.",
			objects[cause], strings.Join(slices.Sorted(maps.Keys(resources[cause])), ", "), cause)
	}
	if c.withheld > 0 {
		d.cannotf("The fields of %d of the reverted objects: they are shown to whoever is found to have %q on %s, and may get the object.",
			c.withheld, adminRight.Verb, adminRight.Path)
	}
	if c.cut > 0 {
		d.cannotf("The fields of %d of the reverted objects: they do not fit. \"pawl incidents export %d --manifests\" has the lost versions.", c.cut, d.Incident.ID)
	}
}
