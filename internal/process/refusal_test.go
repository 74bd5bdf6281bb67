package process

import (
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// settled takes processes that watch volumes to the point where they may write again.
func (r *rig) settled(clients ...client) {
	for _, c := range clients {
		c.watched(volumes)
	}
	r.rollBack()
	for _, c := range clients {
		c.watch(volumes)
	}
	time.Sleep(settle)
}

func TestAnOldProcessDeletesNothingRestoredUntilTheRelease(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1")
		r.settled(operator)
		time.Sleep(1000 * time.Hour)
		operator.may(change, deleteOther, Write{Effect: DeletesAll, Object: changeWidget.Object})
		operator.mayNot(deleteRestored, Restored, "pawl incidents release 1")
		operator.mayNot(deleteAll, Restored, "a whole collection")
		if old := r.table.Old(); len(old) != 1 || old[0].WritesRefused || !old[0].DeletesRefused || old[0].Refusals != 2 {
			r.Errorf("the old processes are %+v", old)
		}
		r.release()
		operator.may(deleteRestored, deleteAll)
	})
}

func TestWhatTheRestoreMayHaveBroughtBack(t *testing.T) {
	other := ledger.Ref{Key: deleteOther.Object}
	earlier := ledger.Loss{Object: other, Fate: ledger.Vanished}
	earlier.Found.UID, earlier.Found.Revision = "earlier", 1
	for name, c := range map[string]struct {
		account ledger.Incident
		refused bool
	}{
		"reverted":                      {ledger.Incident{Lost: []ledger.Loss{{Object: other, Fate: ledger.Reverted}}}, true},
		"an earlier object of the name": {ledger.Incident{Lost: []ledger.Loss{earlier}}, true},
		"vanished, and put back":        {ledger.Incident{Lost: []ledger.Loss{{Object: other, Fate: ledger.Vanished}}}, false},
		"its resource is incomplete":    {ledger.Incident{Incomplete: []ledger.Resource{volumes}}, true},
		"every resource is":             {ledger.Incident{Incomplete: []ledger.Resource{ledger.AnyResource}}, true},
		"another resource is":           {ledger.Incident{Incomplete: []ledger.Resource{parents}}, false},
	} {
		scenario(t, func(r *rig) {
			operator := r.pod("a", "1")
			r.settled(operator)
			r.amend(c.account)
			if refusal := operator.write(deleteOther); refusal != nil != c.refused {
				r.Errorf("%s: got %+v", name, refusal)
			}
		})
	}
}

func TestAtAnAddressDeletesAreRefusedOnlyToWhoWasThere(t *testing.T) {
	scenario(t, func(r *rig) {
		manager := r.at("1", "manager").watched(volumes)
		r.open()
		r.at("1", "during").list(volumes, false)
		r.ack(false)
		r.at("1", "after").mayNot(change, Stale, "")
		manager.watch(volumes)
		manager.arrive(ledger.Resource{Name: "serviceaccounts"}).GotToken("collector")
		time.Sleep(settle)
		for _, user := range []string{"manager", "during", "collector"} {
			r.at("1", user).mayNot(deleteRestored, Restored, "")
		}
		manager.Session = "somebody else"
		manager.mayNot(deleteRestored, Restored, "")
		r.at("1", "after").may(deleteRestored)
	})
}

func TestAnAddressSharesTheLimitsOfAPodSeenThere(t *testing.T) {
	scenario(t, func(r *rig) {
		pod, sameAddress := r.pod("a", "1").watched(volumes), r.at("1", "minted")
		sameAddress.list(volumes, true)
		r.rollBack()
		time.Sleep(time.Minute)
		sameAddress.mayNot(change, Stale, "volumes")
		pod.watch(volumes)
		sameAddress.waits(settle)
		sameAddress.mayNot(deleteRestored, Restored, "")
	})
}

func TestANewHolderOfItsLeaseIsARestart(t *testing.T) {
	for _, caller := range []func(*rig) client{
		func(r *rig) client { return r.pod("a", "1") }, func(r *rig) client { return r.at("1", "operator") },
	} {
		scenario(t, func(r *rig) {
			operator := caller(r).watched(volumes)
			operator.may(renew("first"))
			r.open()
			operator.may(renew("first"))
			r.ack(true)
			operator.mayNot(renew("first"), Restart, "--restart")
			operator.mayNot(renew(""), Restart, "")
			r.pod("standby", "2").may(renew("standby"))
			operator.may(renew("second"), change, deleteRestored, renew("second"), renew(""))
			r.crash()
			operator.resume(volumes, highWater/2, true)
			operator.may(change, deleteRestored)
			if old := r.table.Old(); len(old) > 0 {
				r.Errorf("still old: %+v", old)
			}
		})
	}
}

func TestARestartAtAnAddressFreesNoNeighbour(t *testing.T) {
	scenario(t, func(r *rig) {
		manager, collector, neighbour := r.at("1", "manager"), r.at("1", "collector"), r.at("1", "neighbour")
		manager.may(renew("first"))
		manager.arrive(ledger.Resource{Name: "serviceaccounts"}).GotToken("collector")
		r.settled(manager, collector, neighbour)
		manager.may(renew("second"), deleteRestored)
		collector.may(deleteRestored)
		neighbour.mayNot(deleteRestored, Restored, "")
	})
}

// A pod's name is a common identity, and a container that restarts has it again.
func TestRenewalsAreRefusedOnlyUntilTheTermHasEnded(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(volumes)
		operator.may(renew("a"))
		r.rollBack()
		operator.may(renew("a"))
		time.Sleep(time.Hour)
		r.ack(true)
		operator.mayNot(renew("a"), Restart, "")
		time.Sleep(minTermEnd - time.Second)
		r.crash()
		operator.mayNot(renew("a"), Restart, "")
		time.Sleep(time.Second)
		operator.may(renew("a"))
		operator.mayNot(deleteRestored, Restored, "")
	})
}

func TestWhatAPodShowsOfARestart(t *testing.T) {
	scenario(t, func(r *rig) {
		restarted, deleted := r.pod("a", "1").watched(volumes), r.pod("b", "2").watched(volumes)
		before := time.Now().Add(-time.Second)
		r.open()
		r.table.SawPod(deleted.Pod, time.Time{}, true)
		r.ack(false)
		time.Sleep(time.Second)
		r.table.SawPod(restarted.Pod, before, false)
		restarted.mayNot(change, Stale, "")
		r.at("2", "operator").mayNot(change, Stale, "")

		r.table.SawPod(restarted.Pod, time.Now(), false)
		r.table.SawPod(deleted.Pod, time.Time{}, true)
		restarted.may(change, deleteRestored)
		r.at("2", "operator").may(change, deleteRestored)
	})
}

func TestOneProcessRestartsWithItsPodOrItsParent(t *testing.T) {
	sidecar, child := One{Name: "sidecar"}, One{Name: "first", Parent: "host"}
	for name, c := range map[string]struct {
		before, after One
		pod           string
		old           bool
	}{
		"only the sidecar restarts": {sidecar, sidecar, "a", true},
		"the pod is made again":     {sidecar, sidecar, "b", false},
		"pawl run is run again":     {child, One{Name: "second", Parent: "host"}, "a", false},
	} {
		scenario(t, func(r *rig) {
			r.table, r.one = NewTable(c.before), c.after
			r.pod("a", "1").watched(volumes)
			r.rollBack()
			r.at("2", "anybody").mayNot(change, Stale, "")
			r.crash()
			if refusal := r.pod(c.pod, "1").write(change); refusal != nil != c.old || len(r.table.Old()) > 0 != c.old {
				r.Errorf("%s: got %+v, with the old processes %+v", name, refusal, r.table.Old())
			}
		})
	}
}

func TestOnlyAPodsOwnNameReachesAShell(t *testing.T) {
	for pod, want := range map[ledger.Pod]string{
		{Namespace: "ns", Name: "operator-0"}: "kubectl --namespace ns delete pod operator-0",
		{Namespace: "ns", Name: "a; reboot"}:  "",
		{}:                                    "",
	} {
		if got := RestartCommand(ledger.OldProcess{Pod: pod}); got != want {
			t.Errorf("%v: got %q, want %q", pod, got, want)
		}
	}
}
