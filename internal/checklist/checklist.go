// Package checklist turns what is known of an incident at one moment into what a person must still do. It has no I/O
// and no clock: callers gather Facts, and Complete adds them to the incident's account.
//
//	time    the clock time that storage went back to
//	loss    what has become of each lost object
//	fields  what a reverted object lacks
//	steps   what is left to do
package checklist

import (
	"cmp"
	"maps"
	"slices"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// What an apiserver holds now.
const (
	Poisoned = "poisoned"
	// Diverged apiservers have the lost history in their storage, so a restart does not help.
	Diverged = "diverged"
	Clean    = "clean"
	Unknown  = "unknown"
)

// Facts are what could be learnt of an incident.
type Facts struct {
	Incident ledger.Incident
	// Stopped is set if they come from the files of a pawl that is not running.
	Stopped bool
	// Successor is the id of the domain's latest incident, if that is another.
	Successor uint64
	Losses    []Loss
	// Bounds add to the incident's own.
	Bounds []ledger.Bound
	// Apiservers say what each upstream holds. One that the incident names and this does not is Unknown.
	Apiservers map[string]string
	Rescue     manifests.Progress
	Damaged    []manifests.Damage
	Old        []*pawlv1.OldProcess
	// Served are the domain's resources that can be watched, or nil if they are not known.
	Served []ledger.Resource
	// Unchecked are sentences that say what could not be learnt.
	Unchecked []string
}

// Complete adds the facts, and what follows from them, to the summary of their incident.
func Complete(account *pawlv1.Incident, f Facts) {
	account.Sessions, account.OldProcesses, account.Unchecked = slices.Clone(f.Incident.Sessions), f.Old, f.Unchecked
	account.RestorePoint = restorePoint(f.Incident, f.Bounds)
	account.Losses, account.LossCount = describeLosses(f.Losses), uint32(len(f.Losses))
	account.Apiservers = apiservers(f)
	account.Rescue = DescribeRescue(f.Incident, f.Rescue)
	for _, unsaved := range f.Rescue.Unsaved {
		described := &pawlv1.Unsaved{Subject: unsaved.Subject(), Cause: string(unsaved.Cause), Reason: unsaved.Reason}
		// Once that apiserver has been restarted, the command would print the restored state as if it were the lost one.
		if f.Apiservers[unsaved.Server] != Clean {
			described.Command = unsaved.Command
		}
		account.Rescue.Unsaved = append(account.Rescue.Unsaved, described)
	}
	for _, damage := range f.Damaged {
		account.Rescue.Damaged = append(account.Rescue.Damaged, damage.String())
	}
	account.Coverage = coverage(f.Incident.Watches, f.Served)
	account.NextSteps = steps(account, f)
}

// DescribeRescue says how far a rescue has come, without what it lacks.
func DescribeRescue(incident ledger.Incident, progress manifests.Progress) *pawlv1.Rescue {
	return &pawlv1.Rescue{Incident: incident.ID, Over: progress.Over, Saved: uint32(progress.Saved), Delay: progress.Delay}
}

// apiservers are those that held the lost history, and those that hold it or may.
func apiservers(f Facts) (all []*pawlv1.Apiserver) {
	states := maps.Clone(f.Apiservers)
	maps.DeleteFunc(states, func(url, state string) bool { return state == Clean && !slices.Contains(f.Incident.Poisoned, url) })
	for _, url := range slices.Concat(f.Incident.Poisoned, slices.Collect(maps.Keys(states))) {
		if !slices.ContainsFunc(all, func(a *pawlv1.Apiserver) bool { return a.GetUrl() == url }) {
			all = append(all, &pawlv1.Apiserver{Url: url, State: cmp.Or(states[url], Unknown)})
		}
	}
	slices.SortFunc(all, func(a, b *pawlv1.Apiserver) int { return cmp.Compare(a.GetUrl(), b.GetUrl()) })
	return all
}

func coverage(watches ledger.Watches, served []ledger.Resource) *pawlv1.Coverage {
	return &pawlv1.Coverage{
		Watched:       namesOf(watches.Whole, nil),
		PartlyWatched: namesOf(watches.Partial, watches.Whole),
		Unwatched:     namesOf(served, slices.Concat(watches.Whole, watches.Partial)),
	}
}

func namesOf(resources, except []ledger.Resource) (names []string) {
	for _, resource := range resources {
		if !slices.Contains(except, resource) {
			names = append(names, resource.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
