package process

import (
	"fmt"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

func TestAnOldProcessWritesOnceEveryWatchIsReplacedAndItsWorkHasSettled(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(parents, volumes)
		operator.may(change)
		r.open()
		operator.mayNot(changeWidget, Stale, "until the incident is acknowledged")
		r.ack(false)
		operator.watch(volumes)
		time.Sleep(time.Minute)
		operator.mayNot(change, Stale, "listed again: parents.example.com")
		operator.mayNot(changeWidget, Stale, "incident 1")
		operator.may(renew("a"), Write{Object: ledger.Key{Resource: ledger.Resource{Name: "events"}}}, Write{Effect: RequestsToken})
		operator.watch(parents)
		operator.waits(settle)
	})
}

func TestWhatReplacesNoWatch(t *testing.T) {
	for name, attempt := range map[string]func(client){
		"a list":                          func(c client) { c.list(volumes, true) },
		"a watch that has yet to open":    func(c client) { c.begin(volumes) },
		"a watch that broke off":          func(c client) { c.begin(volumes).End(true) },
		"a watch of another collection":   func(c client) { c.watch(parents) },
		"another process's watch":         func(c client) { c.pod("b", "1").watch(volumes) },
		"another user's watch":            func(c client) { c.at("1", "other").watch(volumes) },
		"a watch from before the new one": func(client) {},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				operator := r.at("1", "operator").watched(volumes)
				early := operator.begin(volumes)
				r.rollBack()
				early.Opened(0)
				early.End(true)
				attempt(operator)
				time.Sleep(time.Minute)
				operator.mayNot(change, Stale, "volumes")
			})
		})
	}
}

func TestTwoInformersOfOneCollectionCountTwice(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(volumes, volumes)
		r.rollBack()
		operator.watch(volumes).End(true)
		operator.watch(volumes) // The first informer again.
		time.Sleep(time.Minute)
		operator.mayNot(change, Stale, "volumes")
		operator.watch(volumes)
		operator.waits(settle)
	})
}

func TestAWatchThatIsNotAskedForAgainStopsCounting(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(volumes)
		r.rollBack()
		time.Sleep(time.Hour) // The time runs from its first request.
		operator.waits(askAgain)
		r.crash()
		operator.may(change)

		operator.resume(volumes, highWater, true)
		operator.mayNot(change, Stale, "volumes")
		operator.watch(volumes)
		operator.waits(settle)
	})
}

func TestAnInformerThatCannotListHoldsItsProcessBackUntilTheRelease(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(volumes)
		r.rollBack()
		for range 10 {
			operator.list(volumes, false)
			time.Sleep(time.Minute)
			operator.mayNot(change, Stale, "volumes")
		}
		r.release()
		operator.list(volumes, false)
		operator.waits(time.Minute)
	})
}

func TestAPollerDoesNotKeepAnAbandonedWatchCounting(t *testing.T) {
	scenario(t, func(r *rig) {
		person := r.at("1", "admin").watched(volumes)
		r.rollBack()
		for range 25 {
			person.list(volumes, true)
			time.Sleep(5 * time.Second)
		}
		person.may(change)
	})
}

func TestAViewOutlastsAnOutageAndNotItsInformers(t *testing.T) {
	scenario(t, func(r *rig) {
		cutOff, busy := r.pod("a", "1").watched(volumes), r.pod("b", "2").watched(volumes)
		time.Sleep(10 * time.Minute)
		busy.watched(parents)
		r.rollBack()
		busy.watch(parents)
		busy.waits(settle)
		cutOff.mayNot(change, Stale, "volumes")
	})
}

func TestAProcessWithoutWatchesWaitsOnlyForItsWork(t *testing.T) {
	scenario(t, func(r *rig) {
		script := r.at("1", "admin")
		script.list(volumes, true)
		r.open()
		script.may(changeWidget)
		r.ack(false)
		script.waits(settle)
	})
}

func TestWhoIsNotOld(t *testing.T) {
	scenario(t, func(r *rig) {
		r.pod("old", "1").watched(volumes)
		forgotten := r.at("2", "admin").watched(volumes)
		time.Sleep(forgetAfter + time.Second)
		elsewhere, standby := r.pod("elsewhere", "3").watched(widgets), r.pod("standby", "4")
		standby.may(renew("standby"))
		r.open()
		fenced, forbidden := r.pod("fenced", "5"), r.at("6", "nobody")
		fenced.list(volumes, false)
		forbidden.resume(volumes, highWater, false)
		r.ack(true)
		forbidden.resume(volumes, highWater, false)
		for _, c := range []client{forgotten, elsewhere, standby, fenced, forbidden, r.pod("new", "1"), r.at("7", "operator")} {
			c.may(change, deleteRestored, deleteAll, renew("standby"))
		}
	})
}

func TestAProcessThatAsksToResumeIsOldAndItsViewUnknown(t *testing.T) {
	for _, behindTheFence := range []bool{true, false} {
		scenario(t, func(r *rig) {
			r.open()
			stranger := r.pod("a", "1")
			if behindTheFence {
				stranger.resume(volumes, highWater, true)
			}
			r.ack(false)
			stranger.resume(volumes, highWater, true)
			stranger.watch(volumes)
			stranger.waits(backOff)
			r.crash()
			stranger.may(change)
			stranger.mayNot(deleteRestored, Restored, "")
		})
	}
}

func TestAViewIsUnknownSoonAfterPawlMetItsProcess(t *testing.T) {
	for met, wait := range map[time.Duration]time.Duration{time.Second: backOff, backOff: settle} {
		scenario(t, func(r *rig) {
			operator := r.pod("a", "1")
			resumed := operator.read(Read{Collection: ledger.Collection{Resource: volumes}, Watch: true, From: 7})
			resumed.Begin()
			resumed.Opened(7)
			time.Sleep(met)
			r.rollBack()
			resumed.End(true)
			operator.watch(volumes)
			operator.waits(wait)
		})
	}
}

// After a plain restore both histories have the same revisions, and a pawl that restarts forgets which it gave out.
func TestANewProcessIsNotOldForResumingAtAnotherPawl(t *testing.T) {
	scenario(t, func(r *rig) {
		r.rollBack()
		operator := r.pod("new", "1").watched(volumes)
		r.crash()
		operator.resume(volumes, highWater/2, true)
		operator.may(change, deleteRestored)
	})
}

func TestTheWaitSurvivesACrashAtEachStep(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1").watched(parents, volumes)
		r.open()
		r.crash()
		r.ack(false)
		r.crash()
		operator.watch(volumes)
		r.crash()
		operator.mayNot(change, Stale, "again: parents.example.com;")
		operator.watch(parents)
		r.crash()
		operator.waits(settle)
		r.crash()
		operator.may(change)
		operator.mayNot(deleteRestored, Restored, "")
	})
}

func TestReplicasAddUpAProcesssWatches(t *testing.T) {
	scenario(t, func(first *rig) {
		second := first.replica()
		here, there := first.pod("a", "1").watched(parents), second.pod("a", "1").watched(volumes)
		exchange := func() {
			for _, r := range []*rig{first, second, second, first} {
				r.share()
			}
		}
		first.open()
		exchange()
		first.ack(false)
		exchange()
		here.watch(parents)
		exchange()
		time.Sleep(time.Minute)
		here.mayNot(change, Stale, "volumes")
		there.watch(volumes)
		exchange()
		here.waits(settle)
		there.may(change)
	})
}

func TestAResyncHoldsBackOnlyWritesInItsDomain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.resync = true
		operator := r.pod("a", "1").watched(volumes)
		r.open()
		operator.may(changeWidget)
		r.ack(false)
		operator.may(changeWidget)
		operator.watch(volumes)
		operator.waits(settle)
		operator.may(deleteRestored, deleteAll)
		if old := r.table.Old(); len(old) > 0 {
			r.Errorf("still old: %+v", old)
		}
	})
}

func TestTheTableIsBoundedAndKeepsWhoeverWatches(t *testing.T) {
	scenario(t, func(r *rig) {
		operator := r.pod("a", "1")
		operator.watch(volumes)
		for n := range 2 * maxProcesses {
			r.at(fmt.Sprint("crowd ", n), "user").list(volumes, true)
			time.Sleep(time.Millisecond)
		}
		for n := range 2 * maxCollections {
			operator.watch(ledger.Resource{Name: fmt.Sprint(n)})
		}
		if p := r.table.processes; len(p) > maxProcesses || r.table.collections != maxCollections {
			r.Errorf("%d processes and %d collections", len(p), r.table.collections)
		}
		r.rollBack()
		if o := r.table.recoveries[0].olds["pod ns/a (uid-a)"]; o == nil || !o.ViewUnknown {
			r.Errorf("the operator is %+v", o)
		}
	})
}
