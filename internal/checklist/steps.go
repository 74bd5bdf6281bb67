package checklist

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// maxNamed is how many processes get a step of their own.
const maxNamed = 10

// A list is steps in the order in which to take them.
type list []string

func (l *list) addf(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func steps(account *pawlv1.Incident, f Facts) []string {
	var l list
	id := account.GetId()
	if f.Stopped && (!account.GetSurveyed() || !f.Rescue.Over && (account.GetOpen() || f.Rescue.Begun())) {
		l.addf("Start pawl again with this state directory, and restart no apiserver yet: pawl stopped before it had saved all that was lost.")
	} else if !account.GetSurveyed() {
		l.addf("Restart no apiserver yet, and run this command again: pawl is still comparing its records with storage.")
	}
	if account.GetOpen() {
		l.addf("Stop the controllers that do not go through pawl: no fence holds them. Start them again when you acknowledge.")
		l.addf("Find out why storage went back. If a newer backup exists, restore it before controllers resume.")
	}
	if f.Successor != 0 {
		// An apiserver may now hold the last copy of what that incident lost.
		l.addf("Storage has gone back again since. Before you restart any apiserver, run \"pawl incidents show %d\".", f.Successor)
	} else if account.GetSurveyed() {
		l.apiservers(account, f)
	}
	l.objects(account)
	if account.GetAcknowledgement().GetBy() == ledger.ByResync || account.GetRelease() != nil {
		return l // Its old processes only have to list again.
	}
	old := account.GetOldProcesses()
	switch elected := slices.ContainsFunc(old, holdsLease); {
	case account.GetOpen() && elected:
		l.addf("Run \"pawl incidents ack %d --restart\". Old processes that hold a Lease then exit, and all act on storage as it is.", id)
	case account.GetOpen():
		l.addf("Run \"pawl incidents ack %d\". Controllers then list again and act on storage as it is.", id)
	case elected && !account.GetAcknowledgement().GetRestart():
		l.addf("Run \"pawl incidents ack %d --restart\", so that the old processes that hold a Lease exit and start afresh.", id)
	}
	l.processes(account)
	return l
}

func (l *list) apiservers(account *pawlv1.Incident, f Facts) {
	in := map[string][]string{}
	for _, a := range account.GetApiservers() {
		if a.GetState() != Unknown || slices.Contains(account.GetPoisoned(), a.GetUrl()) {
			in[a.GetState()] = append(in[a.GetState()], a.GetUrl())
		}
	}
	if diverged := in[Diverged]; len(diverged) > 0 {
		l.addf("Repair etcd: the members behind %s hold another history than the rest.", strings.Join(diverged, ", "))
	}
	holding, rescue := slices.Concat(in[Poisoned], in[Unknown]), account.GetRescue()
	if rescue.GetDelay() != "" && !rescue.GetOver() {
		l.addf("Help the rescue on: %s.", rescue.GetDelay())
	}
	switch {
	case len(holding) == 0:
		return
	case !rescue.GetOver():
		l.addf("Leave the apiservers at %s running until this command says that the rescue is over: they hold the last copy of what was lost.",
			strings.Join(holding, ", "))
		return
	case !f.Rescue.Begun():
		l.addf("Save what the apiservers hold, since this incident has copies only from pawl's cache. For each resource, run "+
			"\"kubectl --server %s get --raw '/apis/GROUP/VERSION/RESOURCE?resourceVersion=0'\".", holding[0])
	}
	if n := count(rescue.GetUnsaved(), func(u *pawlv1.Unsaved) bool { return u.GetCommand() != "" }); n > 0 {
		l.addf("Save what pawl could not, if you need it: \"pawl incidents show %d\" has %s for that, of no use after a restart.",
			account.GetId(), counted(n, "command"))
	}
	if poisoned := in[Poisoned]; len(poisoned) > 0 {
		l.addf("Restart the apiservers at %s. The rescue is over, and they still hold the lost history.", strings.Join(poisoned, ", "))
	}
	if unknown := in[Unknown]; len(unknown) > 0 {
		l.addf("Restart the apiservers at %s, unless that is done. The rescue is over, and pawl cannot test them now.", strings.Join(unknown, ", "))
	}
}

func (l *list) objects(account *pawlv1.Incident) {
	var saved, unsaved, back, unchecked int
	for _, loss := range account.GetLosses() {
		switch {
		case !loss.GetNeedsPerson():
			continue
		case loss.GetFate() == string(ledger.Resurrected):
			back++
		case loss.GetSaved():
			saved++
		default:
			unsaved++
		}
		if loss.GetState() == Unchecked {
			unchecked++
		}
	}
	unless := ""
	if unchecked > 0 {
		unless = " pawl could not check whether that is done."
	}
	if saved > 0 {
		l.addf("Put back %s with \"pawl incidents export %d --manifests\" and a kubeconfig that does not go through pawl.%s",
			counted(saved, "lost object"), account.GetId(), unless)
	}
	if unsaved > 0 && account.GetRescue().GetOver() {
		l.addf("Put back %s of which pawl has no copy, from your own sources, or accept the loss.%s", counted(unsaved, "lost object"), unless)
	} else if unsaved > 0 {
		l.addf("Put back %s of which pawl has no copy yet, once the rescue is over.%s", counted(unsaved, "lost object"), unless)
	}
	if back > 0 {
		l.addf("Delete or keep %s that came back.%s", counted(back, "deleted object"), unless)
	}
}

func holdsLease(p *pawlv1.OldProcess) bool { return len(p.GetLeases()) > 0 }

func (l *list) processes(account *pawlv1.Incident) {
	old := account.GetOldProcesses()
	manual := slices.DeleteFunc(slices.Clone(old), holdsLease)
	for _, p := range manual[:min(len(manual), maxNamed)] {
		if command := p.GetRestartCommand(); command != "" {
			l.addf("Restart %s: %s", p.GetName(), command)
		} else {
			l.addf("Restart what calls as %s (%s).", cmp.Or(strings.Join(p.GetUsers(), ", "), "an unknown user"), p.GetName())
		}
	}
	if len(manual) > maxNamed {
		l.addf("Restart %d more that \"pawl incidents show %d\" lists as old.", len(manual)-maxNamed, account.GetId())
	}
	if len(old) > len(manual) && account.GetAcknowledgement().GetRestart() {
		l.addf("Wait for the old processes that hold a Lease to exit, and restart any that does not.")
	}
	unseen := func(p *pawlv1.OldProcess) bool { return !p.GetExact() }
	if slices.ContainsFunc(manual, unseen) {
		l.addf("Then run \"pawl incidents release %d\": pawl cannot see that a process at an address has restarted, and goes on refusing its deletes.",
			account.GetId())
	}
}

func count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
