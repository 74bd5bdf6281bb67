package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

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
	return fmt.Sprintf(`operations       %d (%d successful requests, %d of them from the cache; %d events)
failed reads     %d of %d outside outages
twins            %d (%d served)
excused failures %s
faults           %s
incidents        %d (restores: %d)
refused          %d writes on the lost history, %d deletes of restored objects
false incidents  %d
violations       %s
`, f.answered+f.events, f.answered, f.cached, f.events, f.failedReads, f.reads, f.twins, f.servedTwins, f.excused, f.faults,
		f.incidents, f.restores, f.refusedWrites, f.refusedDeletes, f.violations[validate.ErrFalseIncident.Error()], f.violations)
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
