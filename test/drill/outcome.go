package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// An outcome is what one drill saw.
type outcome struct {
	plan
	acknowledged time.Time
	lastRelist   time.Duration
	changes      []change
	controllers  []conduct
	err          error
}

// A conduct is how often a controller exited, before and after the acknowledgement.
type conduct struct {
	name                    string
	kind                    kind
	elected                 bool
	exitsBefore, exitsAfter int
}

// judge returns what is wrong with what the controllers did after the acknowledgement.
func (o outcome) judge() (err error) {
	if o.ack == unprotected {
		// Its informers are far enough apart that the damage is certain.
		for _, verb := range []verb{deleted, scaledDown} {
			if !slices.ContainsFunc(o.changes, func(c change) bool { return c.namespace == "late" && c.verb == verb }) {
				err = errors.Join(err, fmt.Errorf("without protection the late operator %s nothing, so the drill proves nothing", verb))
			}
		}
		return err
	}
	for _, c := range o.controllers {
		for _, change := range o.changes {
			// Only a restart clears all that kube-controller-manager remembers.
			excused := c.kind == controllerManager && o.ack == ackPlain && change.resource != claims.Resource
			if change.namespace == c.name && change.damage() && !excused {
				err = errors.Join(err, errors.New(o.describe(change)))
			}
		}
		err = errors.Join(err, o.judgeExits(c))
	}
	return err
}

func (o outcome) judgeExits(c conduct) error {
	least, most := 0, 0
	switch {
	case c.elected && c.exitsBefore > 0:
		// It lost its lease behind the fence. The run that followed may time out there, or be old and be restarted.
		most = 1
	case c.elected && o.ack == ackRestart:
		least, most = 1, 1
	}
	if c.exitsAfter < least || c.exitsAfter > most {
		return fmt.Errorf("%s exited %d times after the acknowledgement, want %d to %d", c.name, c.exitsAfter, least, most)
	}
	return nil
}

func (o outcome) describe(c change) string {
	return fmt.Sprintf("%s %s %s/%s at %+.0f s", c.namespace, c.verb, c.resource, c.name, c.at.Sub(o.acknowledged).Seconds())
}

// String is the verdict and every change.
func (o outcome) String() string {
	lines := []string{fmt.Sprintf("%s: %s", o.plan, o.verdict())}
	for _, change := range o.changes {
		lines = append(lines, o.describe(change))
	}
	if o.err != nil {
		lines = append(lines, strings.Split(o.err.Error(), "\n")...)
	}
	return strings.Join(lines, "\n    ")
}

func (o outcome) verdict() string {
	if o.err != nil {
		return "FAILED"
	}
	return "ok"
}

// printTable gives a row to each drill.
func printTable(to io.Writer, outcomes []outcome) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESTORE\tRECOVERY\tFAULT\tLAST RELIST\tEXITS BEFORE+AFTER\tDELETED OR SCALED DOWN\tOTHER CHANGES\tRESULT")
	for _, o := range outcomes {
		var exits, damage, other []string
		for _, c := range o.controllers {
			if c.exitsBefore+c.exitsAfter > 0 {
				exits = append(exits, fmt.Sprintf("%s %d+%d", c.name, c.exitsBefore, c.exitsAfter))
			}
			damage, other = append(damage, o.count(c.name, true)...), append(other, o.count(c.name, false)...)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.0f s\t%s\t%s\t%s\t%s\n", o.restoreName(), o.ack, cmp.Or(o.fault, "-"), o.lastRelist.Seconds(),
			cell(exits), cell(damage), cell(other), o.verdict())
	}
	return table.Flush()
}

// count is a controller's name and its number of changes, or nothing if it made none.
func (o outcome) count(controller string, damage bool) []string {
	changes := slices.DeleteFunc(slices.Clone(o.changes), func(c change) bool { return c.namespace != controller || c.damage() != damage })
	if len(changes) == 0 {
		return nil
	}
	return []string{fmt.Sprint(controller, " ", len(changes))}
}

func cell(items []string) string { return cmp.Or(strings.Join(items, ", "), "-") }
