package checklist

import (
	"strings"
	"testing"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// A recovery is an incident whose facts a test changes, one step at a time.
type recovery struct {
	Facts
	ack     *pawlv1.Acknowledgement
	release *pawlv1.Release
}

func newRecovery() *recovery {
	return &recovery{Facts: Facts{
		Incident:   ledger.Incident{ID: 3, Surveyed: true, Poisoned: []string{"https://a"}},
		Apiservers: map[string]string{"https://a": Poisoned, "https://b": Clean},
		Rescue:     manifests.Progress{Ledger: "ledger.db", Unsaved: []manifests.Unsaved{{Command: "kubectl", Server: "https://a"}}},
	}}
}

func (r *recovery) account() *pawlv1.Incident {
	account := &pawlv1.Incident{
		Id: 3, Open: r.ack == nil, Surveyed: r.Incident.Surveyed, Poisoned: r.Incident.Poisoned, Acknowledgement: r.ack, Release: r.release,
	}
	Complete(account, r.Facts)
	return account
}

// want checks that there are just so many steps, and how each begins.
func (r *recovery) want(t *testing.T, beginnings ...string) {
	t.Helper()
	steps := r.account().GetNextSteps()
	matches := len(steps) == len(beginnings)
	for i := 0; matches && i < len(steps); i++ {
		matches = strings.HasPrefix(steps[i], beginnings[i])
	}
	if !matches {
		t.Errorf("the steps are:\n%s\nwant:\n%s", strings.Join(steps, "\n"), strings.Join(beginnings, "\n"))
	}
}

func TestStepsLeaveTheListAsTheyAreTaken(t *testing.T) {
	r := newRecovery()
	r.Losses = []Loss{
		{Loss: ledger.Loss{Fate: ledger.Vanished}, State: Lost, Copy: &manifests.Copy{}},
		{Loss: ledger.Loss{Fate: ledger.Reverted}, State: Lost},
		{Loss: ledger.Loss{Fate: ledger.Resurrected}, State: Lost},
	}
	r.Old = []*pawlv1.OldProcess{
		{Name: "leader", Leases: []string{"db/lock"}}, {Name: "pod", Exact: true, RestartCommand: "kubectl delete"}, {Name: "address", Users: []string{"u"}},
	}
	const stop, cause, release = "Stop the controllers", "Find out why", `Then run "pawl incidents release 3"`
	const ack, pod, address = `Run "pawl incidents ack 3 --restart"`, "Restart pod: kubectl delete", "Restart what calls as u (address)"
	r.want(t, stop, cause, "Leave the apiservers at https://a running", "Put back 1 lost object with",
		"Put back 1 lost object of which pawl has no copy yet", "Delete or keep 1", ack, pod, address, release)

	r.Rescue.Over = true
	for i := range r.Losses {
		r.Losses[i].State = Repaired
	}
	r.want(t, stop, cause, "Save what pawl could not", "Restart the apiservers at https://a. The rescue is over", ack, pod, address, release)

	r.Apiservers["https://a"], r.ack = Clean, &pawlv1.Acknowledgement{}
	r.want(t, ack, pod, address, release)
	if command := r.account().GetRescue().GetUnsaved()[0].GetCommand(); command != "" {
		t.Errorf("a restarted apiserver is to be read with %q", command)
	}

	r.ack.Restart, r.Old = true, r.Old[:2]
	r.want(t, pod, "Wait for the old processes that hold a Lease")
	r.release = &pawlv1.Release{}
	r.want(t)
	r.Old, r.release = nil, nil
	r.want(t)
}

func TestNoApiserverIsToBeRestartedWhileItMayHoldTheLastCopy(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*recovery)
		want   []string
	}{
		"a full disk":      {func(r *recovery) { r.Rescue.Delay = "make room" }, []string{"Help the rescue on: make room", "Leave"}},
		"a stopped pawl":   {func(r *recovery) { r.Stopped, r.Apiservers = true, nil }, []string{"Start pawl again", "Leave"}},
		"a later incident": {func(r *recovery) { r.Rescue.Over, r.Successor = true, 4 }, []string{"Storage has gone back again"}},
		"a survey under way": {
			func(r *recovery) { r.Rescue.Over, r.Incident.Surveyed = true, false }, []string{"Restart no apiserver yet"},
		},
		"members that diverged": {func(r *recovery) { r.Apiservers["https://a"] = Diverged }, []string{"Repair etcd"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRecovery()
			r.ack = &pawlv1.Acknowledgement{}
			c.change(r)
			r.want(t, c.want...)
		})
	}
}

func TestAResyncAsksNothingOfProcesses(t *testing.T) {
	r := newRecovery()
	r.ack, r.Apiservers["https://a"] = &pawlv1.Acknowledgement{By: ledger.ByResync}, Clean
	r.Old = []*pawlv1.OldProcess{{Name: "leader", Leases: []string{"db/lock"}}, {Name: "address"}}
	r.want(t)
}
