package inventory

import (
	"fmt"
	"maps"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func put(v *Inventory, resource, name, uid string, revision int) ledger.Key {
	key := ledger.Key{Resource: ledger.Resource{Name: resource}, Name: name}
	object := ledger.Object{Ref: ledger.Ref{Key: key}, Sighting: consistency.Sighting{UID: uid, Revision: consistency.Revision(revision)}}
	v.Put(object, time.Time{}, func(Record) bool { return true })
	return key
}

func TestTheInventoryIsBoundedAndFair(t *testing.T) {
	v := New(100, ledger.Records{})
	quiet, first, last := put(v, "quiet", "1", "u", 1), put(v, "busy", "2", "u", 2), ledger.Key{}
	for n := range 1000 {
		last = put(v, "busy", fmt.Sprint(3+n), "u", 3+n)
	}
	for key, want := range map[ledger.Key]bool{quiet: true, first: false, last: true} {
		if got := v.Find(key).Exists(); got != want {
			t.Errorf("%s is on record: %t", key, got)
		}
	}
	if pending, batch := len(v.all()[last.Resource].unsaved), v.TakeBatch(); pending > 200 || !batch.Replace || len(batch.Objects) != 100 {
		t.Errorf("%d keys were pending, and the batch has %d objects", pending, len(batch.Objects))
	}
}

func TestLongNamesTakeMoreOfTheInventory(t *testing.T) {
	v := New(100, ledger.Records{})
	for n := range 1000 {
		for _, uid := range []string{"u", strings.Repeat("u", slotSize), "u"} {
			put(v, "roles", strings.Repeat("x", 3*slotSize)+fmt.Sprint(n%500), uid, n+1)
		}
	}
	if n := v.Len(); n < 20 || n > 25 || v.slots.Load() != int64(4*n) {
		t.Errorf("%d objects take %d slots", n, v.slots.Load())
	}
}

func TestWritersAndDropsLoseNoSlot(t *testing.T) {
	v := New(50, ledger.Records{})
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			for n := range 2000 {
				if key := put(v, fmt.Sprint(n%3), fmt.Sprint(w, n), "u", n+1); n%100 == 0 {
					v.Drop(func(r ledger.Resource) bool { return r == key.Resource })
				}
			}
		})
	}
	if writers.Wait(); v.slots.Load() != int64(v.Len()) || v.Len() > 50 {
		t.Errorf("%d objects take %d slots", v.Len(), v.slots.Load())
	}
}

func TestBatchesAddUpToTheInventory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, stored, revision := New(8, ledger.Records{}), map[ledger.Key]ledger.Object{}, 0
		resource := rapid.SampledFrom([]string{"pods", "nodes"})
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				revision++
				put(v, resource.Draw(t, "resource"), fmt.Sprint(rapid.IntRange(0, 9).Draw(t, "name")), "u", revision)
			},
			"drop": func(t *rapid.T) {
				name := resource.Draw(t, "resource")
				v.Drop(func(r ledger.Resource) bool { return r.Name == name })
			},
			"fail to save": func(*rapid.T) { v.PutBack(v.TakeBatch()) },
			"save": func(t *rapid.T) {
				batch, held := v.TakeBatch(), map[ledger.Key]ledger.Object{}
				if batch.Replace {
					clear(stored)
				}
				for _, key := range batch.Forget {
					delete(stored, key)
				}
				for _, object := range batch.Objects {
					stored[object.Key] = object
				}
				for name := range v.Resources() {
					for known := range v.Newest(name, true) {
						held[known.Key] = known.Object
					}
				}
				if !maps.Equal(stored, held) {
					t.Fatalf("stored %v, and holds %v", stored, held)
				}
			},
		})
	})
}

func heldPod(revision int) Held {
	return Held{Session: "operator", Resource: ledger.Resource{Name: "pods"}, Revision: consistency.Revision(revision)}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFullHeldSetIsSmallAndKeepsTheLatest(t *testing.T) {
	const count = 4 * halfShard * heldShards
	var set HeldSet
	before := liveHeap()
	for revision := range count {
		set.Add(heldPod(revision))
	}
	if grown := liveHeap() - before; grown > 3<<20 {
		t.Errorf("a full set takes %d bytes", grown)
	}
	for n := range 28_000 {
		if set.Has(heldPod(n)) || !set.Has(heldPod(count-1-n)) || set.Has(heldPod(count+n)) {
			t.Fatalf("it is wrong about the oldest, the latest or the future revision number %d", n)
		}
	}
}

func TestAMoveTakesOnlyItsResources(t *testing.T) {
	var from, to HeldSet
	pod, node := heldPod(7), heldPod(7)
	node.Resource.Name = "nodes"
	from.Add(pod)
	from.Add(node)
	from.Move(func(r ledger.Resource) bool { return r == pod.Resource }, &to)
	for held, moved := range map[Held]bool{pod: true, node: false} {
		if from.Has(held) == moved || to.Has(held) != moved {
			t.Errorf("%+v: left %t, moved %t", held, from.Has(held), to.Has(held))
		}
	}
}
