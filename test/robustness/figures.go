package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/test/robustness/history"
	"github.com/pawl-proxy/pawl/test/robustness/validate"
)

// figures sum up one or more runs. The zero value has none.
type figures struct {
	seeds                         int
	answered, cached, events      int
	reads, failedReads            int
	incidents, restores           int
	refusedWrites, refusedDeletes int
	twins, servedTwins            int
	guards                        validate.Guards
	faults, excused, violations   counts
}

func (f *figures) add(o outcome) {
	h := o.history
	reads, failed := validate.Availability(h)
	f.seeds, f.reads, f.failedReads = f.seeds+1, f.reads+reads, f.failedReads+len(failed)
	f.incidents, f.restores = f.incidents+len(h.Incidents), f.restores+len(h.Eras)-1
	writes, deletes := validate.Refusals(h)
	f.refusedWrites, f.refusedDeletes = f.refusedWrites+writes, f.refusedDeletes+deletes
	f.twins, f.servedTwins = f.twins+h.Twins.Sent, f.servedTwins+h.Twins.Served
	f.guards.Add(h)
	for reason, n := range validate.Excuses(h) {
		f.excused.add(reason, n)
	}
	for i := range h.Operations {
		if op := &h.Operations[i]; op.Succeeded() && op.Replica != history.Direct {
			if f.answered++; op.Served == "cache" {
				f.cached++
			}
		}
	}
	for _, watch := range h.Watches {
		f.events += len(watch.Events)
	}
	for _, informer := range h.Informers {
		f.events += len(informer.Events)
	}
	for _, fault := range h.Faults {
		f.faults.add(fault.Kind, 1)
	}
	for _, violation := range o.violations {
		f.violations.add(violation.Of.Error(), 1)
	}
}

func (f figures) String() string {
	g := f.guards
	return fmt.Sprintf(`operations       %d (%d successful requests, %d of them from the cache; %d events)
failed reads     %d of %d outside outages
twins            %d (%d served)
excused failures %s
faults           %s
incidents        %d (restores: %d)
refused          %d writes on the lost history, %d deletes of restored objects
hand-overs       %d (%d from a frozen leader; %d checked against the successor's watches; %d acquisitions turned away, %d let through)
deposed writes   %d refused, %d cancelled
awaited answers  %d (%d released without their event; the others' events came at most %s later)
false incidents  %d
violations       %s
`, f.answered+f.events, f.answered, f.cached, f.events, f.failedReads, f.reads, f.twins, f.servedTwins, f.excused, f.faults,
		f.incidents, f.restores, f.refusedWrites, f.refusedDeletes,
		g.HandOvers, g.Frozen, g.Checked, g.TurnedAway, g.LetThrough, g.Refused, g.Cancelled, g.Awaited, g.Released, g.Latest.Round(time.Millisecond),
		f.violations[validate.ErrFalseIncident.Error()], f.violations)
}

type counts map[string]int

func (c *counts) add(name string, n int) {
	if *c == nil {
		*c = counts{}
	}
	(*c)[name] += n
}

func (c counts) String() string {
	if len(c) == 0 {
		return "0"
	}
	var total int
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c)) {
		total, parts = total+c[name], append(parts, fmt.Sprintf("%s %d", name, c[name]))
	}
	return fmt.Sprintf("%d (%s)", total, strings.Join(parts, ", "))
}
