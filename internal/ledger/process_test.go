package ledger

import (
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"testing"
	"time"
)

// recovering is the sample with every field of a recovery set. Both journals store this JSON.
func recovering() Incident {
	_, incident := sample()
	at := incident.Ack.Time.Add(time.Second)
	deployments := Resource{Group: "apps", Name: "deployments"}
	incident.Ack.Restart, incident.Released = true, Release{Time: at, By: "owner"}
	incident.Incomplete, incident.New = []Resource{deployments}, []string{"address 192.0.2.2"}
	incident.Old = []OldProcess{{
		Name: "operator", Exact: true, Parent: "host", Pod: Pod{"shop", "operator-0", "uid-operator"}, Address: "192.0.2.1", UserAgent: "operator/1",
		Users: []string{"operator"}, Tokens: []Token{{For: "helper", By: "operator"}},
		Watches:     []OldWatch{{Collection{"operator", deployments, "shop", 7}, 2, 1, true}},
		Leases:      []HeldLease{{"shop", "leader", "operator", "operator-0_1", 15, at, true}},
		ViewUnknown: true, Waited: true, Relisted: at, Restarted: true,
	}}
	return incident
}

func TestTheSampleOfARecoveryOpens(t *testing.T) {
	const path = "testdata/format-1-recovery.etcd"
	if _, err := os.Stat(path); *writeSample && err != nil {
		packed, err := pack(recovering())
		must(t, errors.Join(err, os.WriteFile(path, packed, 0o600)))
	}
	packed, err := os.ReadFile(path)
	must(t, err)
	got, err := unpack(packed)
	must(t, err)
	equal(t, recovering(), got)
}

// A replica merges only what Lacks reports.
func TestEachStepOfARecoveryReachesAnotherReplica(t *testing.T) {
	for name, undo := range map[string]func(*Incident, *OldProcess){
		"restart":    func(i *Incident, _ *OldProcess) { i.Ack.Restart = false },
		"release":    func(i *Incident, _ *OldProcess) { i.Released = Release{} },
		"incomplete": func(i *Incident, _ *OldProcess) { i.Incomplete = nil },
		"new":        func(i *Incident, _ *OldProcess) { i.New = nil },
		"old":        func(i *Incident, _ *OldProcess) { i.Old = nil },
		"user":       func(_ *Incident, p *OldProcess) { p.Users = nil },
		"token":      func(_ *Incident, p *OldProcess) { p.Tokens = nil },
		"watch":      func(_ *Incident, p *OldProcess) { p.Watches[0].Count = 1 },
		"replaced":   func(_ *Incident, p *OldProcess) { p.Watches[0].Replaced, p.Relisted = 0, time.Time{} },
		"dropped":    func(_ *Incident, p *OldProcess) { p.Watches[0].Dropped = false },
		"lease":      func(_ *Incident, p *OldProcess) { p.Leases = nil },
		"refused":    func(_ *Incident, p *OldProcess) { p.Leases[0].Refused = time.Time{} },
		"succeeded":  func(_ *Incident, p *OldProcess) { p.Leases[0].Succeeded = false },
		"unknown":    func(_ *Incident, p *OldProcess) { p.ViewUnknown = false },
		"waited":     func(_ *Incident, p *OldProcess) { p.Waited = false },
		"restarted":  func(_ *Incident, p *OldProcess) { p.Restarted = false },
	} {
		t.Run(name, func(t *testing.T) {
			ahead, behind := recovering(), recovering()
			undo(&behind, &behind.Old[0])
			if !behind.Lacks(ahead) || ahead.Lacks(behind) {
				t.Errorf("the one behind lacks: %v; the one ahead lacks: %v", behind.Lacks(ahead), ahead.Lacks(behind))
			}
			equal(t, ahead, behind.Merged(ahead))
			equal(t, ahead, ahead.Merged(behind))
		})
	}
}

func TestTooManyOldProcessesStillFitTheSharedJournal(t *testing.T) {
	incident := recovering()
	for range MaxLosses - 1 {
		incident.Old = append(incident.Old, OldProcess{Name: rand.Text(), Users: []string{rand.Text() + rand.Text() + rand.Text(), rand.Text() + rand.Text() + rand.Text()}})
	}
	packed, err := pack(incident)
	must(t, err)
	got, err := unpack(packed)
	must(t, err)
	if len(packed) > maxValue || len(got.Old) == 0 || len(got.Old) == len(incident.Old) || !slices.Contains(got.Incomplete, AnyResource) {
		t.Errorf("%d bytes hold %d processes, and the incomplete resources are %v", len(packed), len(got.Old), got.Incomplete)
	}
}
