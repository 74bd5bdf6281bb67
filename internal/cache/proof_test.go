package cache

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/bubble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inBubble runs a test of a rig in fake time.
func inBubble(t *testing.T, test func(*testing.T, *rig), adjust ...func(*Config)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) { test(t, newRig(t, adjust...)) })
}

// warm fills storage and the cache, and lets the feed fall quiet.
func (r *rig) warm(count int) {
	r.t.Helper()
	r.fill(count, 10)
	r.isCurrent()
	time.Sleep(time.Second)
	r.asked()
}

func (r *rig) declines(uri string, need Need) {
	r.t.Helper()
	if r.read(uri, need) != nil {
		r.t.Fatalf("the cache answered %s", uri)
	}
}

func TestQuorumReadWaitsForTheFeed(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.warm(3)
		r.hold(true)
		r.put("n/new", "")
		time.AfterFunc(100*time.Millisecond, func() { r.hold(false) })
		r.isCurrent()
	})
}

func TestLaggingFeedIsNeverServedAsFresh(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(3)
		r.hold(true)
		r.put("n/new", "")
		begun := time.Now()
		r.declines("pods", quorum())
		r.declines("pods?resourceVersion=0", recent(5))
		equal(t, true, time.Since(begun) < time.Second)

		equal(t, false, strings.Contains(r.body(r.read("pods?resourceVersion=0", recent(0))), "new"))
		time.Sleep(r.config.MaxStaleness)
		r.declines("pods?resourceVersion=0", recent(0))

		r.hold(false)
		synctest.Wait()
		r.isCurrent()
	})
}

func TestCrowdSharesProofs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(3)
		var crowd sync.WaitGroup
		for range 200 {
			crowd.Go(func() { r.isCurrent() })
		}
		crowd.Wait()
		equal(t, true, len(r.asked()) <= 2)
	})
}

func TestProofsOfALargeCollection(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(2 * small)
		equal(t, provedByFeed, r.isCurrent()) // storage has not moved

		r.writeElsewhere()
		equal(t, provedByReference, r.isCurrent())

		// A lone narrow read costs less than another reference list. A second at the same time does not.
		const narrow = "pods?fieldSelector=spec.nodeName%3Dn1"
		r.declines(narrow, quorum())
		_, col := r.find(narrow)
		done := col.Forwarding()
		r.body(r.read(narrow, quorum()))
		done()

		r.put("n/busy", "")
		synctest.Wait()
		time.AfterFunc(listTakes*3/2, func() { r.put("n/busy", "again") })
		equal(t, provedByFeed, r.read("pods", quorum()).Proof.Kind)
	})
}

func TestBusyReadersNeverWaitAndCostNoLists(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(2 * small)
		for range 30 {
			r.writeElsewhere()
			need := recent(0)
			r.body(r.read("pods?resourceVersion=0", need))
			equal(t, need.Arrived, time.Now())
			time.Sleep(time.Second)
		}
		for _, query := range r.asked() {
			if query != "limit=1" && query != "watch=1" {
				t.Fatalf("a renewal asked for %q", query)
			}
		}
	})
}

func TestRevisionBeyondStorageIsDeclined(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig) {
		r.warm(3)
		r.declines("pods?resourceVersion=99", recent(99))
	})
}

func TestObjectThatCameAndWentIsShownOnlyToEarlierWatchers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(1)
		early := r.watch("pods?watch=1&resourceVersion=2")
		r.hold(true)
		r.put("n/brief", "")
		r.remove("n/brief", true)
		equal(t, provedByReference, r.isCurrent())
		late := r.watch("pods?watch=1&resourceVersion=4")

		_, col := r.find("pods")
		r.do(func() { r.held, r.log = false, r.log[:len(r.log)-1] })
		synctest.Wait()
		equal(t, 1, col.snapshot.Load().store.len())
		r.do(func() { r.log = r.log[:len(r.log)+1] })
		equal(t, []string{"ADDED brief 3", "DELETED brief 4"}, early.events())
		equal(t, nil, late.events())
	})
}

func TestLostEventEndsTheCollection(t *testing.T) {
	for name, afterwards := range map[string]func(*rig){
		"a read finds it":         func(r *rig) { r.declines("pods", quorum()) },
		"a routine list finds it": func(r *rig) { r.put("n/other", ""); time.Sleep(2 * referenceInterval) },
		"the next event shows it": func(r *rig) { r.put("n/p00000", "") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, r *rig) {
				r.warm(2)
				watcher := r.watch("pods?watch=1&resourceVersion=3")
				r.remove("n/p00000", false)
				afterwards(r)
				watcher.endsWith(ErrExpired)
				time.Sleep(refillPause)
				r.isCurrent()
			})
		})
	}
}

func TestAnUnreadCollectionCostsNoListAndItsNextReaderStillFindsALostEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(2 * small)
		r.remove("n/p00000", false)
		r.put("n/other", "") // The feed is at storage's revision again, which would pass for a proof.
		requests := func() (n int) {
			r.do(func() { n = len(r.requests) })
			return n
		}
		synctest.Wait()
		before := requests()
		time.Sleep(3 * referenceInterval)
		equal(t, before, requests())
		r.declines("pods", quorum())
	})
}

func TestStorageThatWentBackEndsTheCollectionAndLeavesCopies(t *testing.T) {
	for _, accept := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.header.Set("Accept", accept)
			r.put("n/lost", "precious")
			r.warm(0)
			r.do(func() { r.revision = 1; clear(r.pods) })
			r.declines("pods", quorum())
			synctest.Wait()

			copies := r.Copies(func(resource schema.GroupResource) bool { return resource == pods })
			equal(t, 1, len(copies))
			equal(t, "uid-lost", copies[0].Sighting().UID)
			equal(t, true, bytes.Contains(copies[0].Object(), []byte("precious")))
			equal(t, 0, len(r.Copies(func(schema.GroupResource) bool { return false })))

			time.Sleep(lateFor + endedKept + 2*time.Second)
			equal(t, 0, r.Status().Memory)
		})
	}
}
