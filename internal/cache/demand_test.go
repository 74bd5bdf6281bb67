package cache

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAutoCachesWhatIsReadRepeatedlyAndDropsItWhenIdle(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.put("n/a", "")
		r.put("other/b", "")
		r.declines("namespaces/n/pods", quorum())
		r.declines("namespaces/n/pods", quorum())
		equal(t, nil, r.asked())
		r.body(r.read("namespaces/n/pods", quorum()))
		status := r.Status().Collections[0]
		equal(t, "n", status.GetNamespace())
		equal(t, 1, status.GetObjects())
		r.declines("pods", quorum())

		time.Sleep(idleAfter + referenceInterval)
		equal(t, Status{MemoryLimit: r.config.Memory}, r.Status())
	}, auto)
}

func TestNothingIsCachedForSecretsOrForCallersWithoutRights(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		req, _ := r.parse("/api/v1/pods")
		for range 2 * busyReads {
			r.declines("secrets", quorum())
			equal(t, true, r.Find(req, func() bool { return false }) == nil)
		}
		equal(t, nil, r.asked())
		r.isCurrent()
		equal(t, true, r.Find(req, func() bool { return false }) == nil)
	}, auto)
}

func TestMissingPermissionIsNamedAndNotAskedForAgainAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseAll(http.StatusForbidden)
		for range 10 {
			r.declines("pods", quorum())
			synctest.Wait()
		}
		equal(t, 1, len(r.asked()))
		equal(t, "list on pods cluster-wide", r.Status().Uncached[0].Permission)

		// A named resource is then cached where pawl does have the right.
		r.refuseAll(0)
		r.body(r.read("namespaces/n/pods", quorum()))
		equal(t, "n", r.Status().Collections[0].GetNamespace())
	})
}

func TestMemoryIsBounded(t *testing.T) {
	const limit = 1 << 20
	inBubble(t, func(t *testing.T, r *rig) {
		big := strings.Repeat("x", limit*2/3)
		r.put("a/big", big)
		r.put("b/big", big)
		cached := func(namespace string) bool {
			var answer *Answer
			for range busyReads + 1 {
				answer = r.read("namespaces/"+namespace+"/pods", quorum())
				time.Sleep(2 * listTakes)
				equal(t, true, r.Status().Memory <= limit)
			}
			return answer != nil
		}
		equal(t, true, cached("a"))
		equal(t, false, cached("b"))
		equal(t, []Uncached{{Resource: "pods", Namespace: "b", Reason: errMemory.Error()}}, r.Status().Uncached)

		// One that is no longer read makes way.
		time.Sleep(idleAfter - time.Second)
		equal(t, true, cached("a"))
		time.Sleep(inUse)
		equal(t, true, cached("b"))
		equal(t, 1, len(r.Status().Collections))

		// One that outgrows the bound hands its watchers on.
		w := r.watch("namespaces/b/pods?watch=1")
		r.put("b/bigger", big)
		w.endsWith(ErrUnserved)
		equal(t, 0, r.Status().Memory)
	}, auto, func(config *Config) { config.Memory = limit })
}

func TestBrokenResourceIsTriedLessAndLessAndHoldsNobodyUp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseAll(http.StatusInternalServerError)
		r.declines("pods", quorum())
		for range 120 {
			time.Sleep(time.Second)
			begun := time.Now()
			r.declines("pods", quorum())
			equal(t, begun, time.Now())
		}
		equal(t, 6, len(r.asked()))
	})
}

func TestNamedResourceReadInEverNewNamespacesStaysBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.refuseAll(http.StatusForbidden)
		r.declines("pods", quorum())
		r.refuseAll(0)
		for i := range maxCollections + 10 {
			answer := r.read(fmt.Sprintf("namespaces/n%d/pods", i), quorum())
			equal(t, i < maxCollections, answer != nil)
		}
		equal(t, maxCollections, len(r.Status().Collections))

		// The collection of all namespaces needs no room, and is the one that stays when nobody reads.
		time.Sleep(time.Minute)
		r.find("pods")
		time.Sleep(time.Second)
		r.isCurrent()
		time.Sleep(idleAfter + referenceInterval)
		left := r.Status().Collections
		equal(t, 1, len(left))
		equal(t, "", left[0].GetNamespace())
	})
}
