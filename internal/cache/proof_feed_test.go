package cache

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// renewProof has a read renew the proof in the background, and returns the collection's proof a second later.
func (r *rig) renewProof() Proof {
	r.t.Helper()
	time.Sleep(r.config.MaxStaleness / 2)
	r.body(r.read("pods?resourceVersion=0", recent(0)))
	time.Sleep(time.Second)
	_, col := r.find("pods")
	proof, _ := col.Proof()
	return proof
}

// removeTogether deletes two pods at one revision. The feed is held after the first.
func (r *rig) removeTogether(first, second string) {
	r.remove(first, true)
	synctest.Wait()
	r.do(func() { r.held, r.revision = true, r.revision-1 })
	r.remove(second, true)
}

func TestRenewalAfterAnEventNeedsNoWholeList(t *testing.T) {
	for name, write := range map[string]func(*rig){
		"a creation":                  func(r *rig) { r.put("n/new", ""); r.writeElsewhere() },
		"an update":                   func(r *rig) { r.put("n/p00000", "new"); r.writeElsewhere() },
		"a deletion":                  func(r *rig) { r.remove("n/p00000", true); r.writeElsewhere() },
		"deletions at one revision":   func(r *rig) { r.removeTogether("n/p00000", "n/p00001"); r.hold(false); r.writeElsewhere() },
		"an update in still storage":  func(r *rig) { r.put("n/p00000", "new") },
		"a creation in still storage": func(r *rig) { r.put("n/new", "") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.warm(2 * small)
				for range 2 {
					write(r)
					written := time.Now()
					proof := r.renewProof()
					equal(t, provedByFeed, proof.Kind)
					equal(t, true, proof.Begun.After(written))
					equal(t, false, slices.Contains(r.asked(), ""))
					equal(t, string(r.storage.list(wire.JSON, nil)), r.body(r.read("pods?resourceVersion=0", recent(0))))
					write = (*rig).writeElsewhere
				}
			})
		})
	}
}

func TestRenewalWaitsForEveryEventThatTheFeedLacks(t *testing.T) {
	for name, write := range map[string]func(*rig){
		"an update":                        func(r *rig) { r.hold(true); r.put("n/p00001", "new"); r.writeElsewhere() },
		"the rest of a revision":           func(r *rig) { r.removeTogether("n/p00000", "n/p00001"); r.writeElsewhere() },
		"the same, in still storage":       func(r *rig) { r.removeTogether("n/p00000", "n/p00001") },
		"a second write, in still storage": func(r *rig) { r.put("n/a", ""); synctest.Wait(); r.hold(true); r.put("n/b", "") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.warm(2 * small)
				write(r)
				written := time.Now()
				equal(t, true, r.renewProof().Begun.Before(written))
				r.hold(false)
				synctest.Wait()
				r.isCurrent()
			})
		})
	}
}
