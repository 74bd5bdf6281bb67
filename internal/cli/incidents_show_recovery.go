package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/checklist"
)

var apiserverStates = map[string]string{
	checklist.Poisoned: "still poisoned",
	checklist.Diverged: "its storage holds the other history",
	checklist.Clean:    "no longer poisoned",
	checklist.Unknown:  "could not be tested",
}

func printApiservers(p *page, i *pawlv1.Incident) {
	if i.GetRescue() == nil { // An earlier release answered.
		paragraph(p, "Apiservers that were poisoned", i.GetPoisoned()...)
		return
	}
	var rows [][]string
	for _, a := range i.GetApiservers() {
		rows = append(rows, []string{"  " + a.GetUrl(), cmp.Or(apiserverStates[a.GetState()], a.GetState())})
	}
	headedTable(p, "Apiservers", rows)
}

// headedTable writes rows under a heading, unless there are none.
func headedTable(p *page, heading string, rows [][]string) {
	if len(rows) > 0 {
		p.blank()
		p.linef("%s", heading)
		p.table(nil, rows)
	}
}

func printRescue(p *page, rescue *pawlv1.Rescue) {
	if rescue == nil {
		return
	}
	lines := []string{"It is " + rescueState(rescue) + "."}
	for _, damage := range rescue.GetDamaged() {
		lines = append(lines, "Damage: "+damage+".")
	}
	// Where pawl may read little, most resources have the same reason.
	var reasons []string
	subjects, commands := map[string][]string{}, map[string][]string{}
	for _, unsaved := range rescue.GetUnsaved() {
		reason := unsaved.GetReason()
		if !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
		if unsaved.GetCommand() == "" {
			subjects[reason] = append(subjects[reason], unsaved.GetSubject())
		} else {
			commands[reason] = append(commands[reason], "  "+unsaved.GetCommand())
		}
	}
	for _, reason := range reasons {
		lines = append(lines, wrapped("Not saved ("+reason+"):", subjects[reason])...)
		if len(commands[reason]) > 0 {
			lines = append(append(lines, "Not saved ("+reason+"), and read by these commands until the restart:"), commands[reason]...)
		}
	}
	paragraph(p, "Rescue", lines...)
}

func rescueState(rescue *pawlv1.Rescue) string {
	switch {
	case rescue.GetOver():
		return fmt.Sprintf("over; objects saved: %d", rescue.GetSaved())
	case rescue.GetDelay() != "":
		return fmt.Sprintf("not over, and held up: %s; objects saved so far: %d", rescue.GetDelay(), rescue.GetSaved())
	}
	return fmt.Sprintf("not over, so restart no apiserver; objects saved so far: %d", rescue.GetSaved())
}

func printRestarts(p *page, old []*pawlv1.OldProcess) {
	var lines []string
	for _, o := range old {
		lines = append(lines, o.GetName())
		detail := func(label, text string) {
			if text != "" {
				lines = append(lines, fmt.Sprintf("  %-14s%s", label, text))
			}
		}
		detail("calls as", strings.Join(o.GetUsers(), ", "))
		detail("user agent", o.GetUserAgent())
		detail("refused now", refusedNow(o))
		detail("yet to list", strings.Join(o.GetAwaited(), ", "))
		if o.GetRefusals() > 0 {
			detail("refusals", fmt.Sprintf("%d, the last of them: %s", o.GetRefusals(), o.GetLastRefusal()))
		}
		detail("holds Leases", strings.Join(o.GetLeases(), ", "))
		detail("to restart it", o.GetRestartCommand())
	}
	paragraph(p, fmt.Sprintf("Processes that are still old (%d)", len(old)), lines...)
}
