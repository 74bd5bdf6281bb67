package guard

import (
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

func podPosition(revision int) position {
	return position{session: "operator", resource: ledger.Resource{Name: "pods"}, revision: consistency.Revision(revision)}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFullSetOfPositionsIsSmallAndKeepsTheLatest(t *testing.T) {
	const count = 4 * generationSize
	var set positionSet
	before := liveHeap()
	for revision := range count {
		set.add(podPosition(revision))
	}
	if grown := liveHeap() - before; grown > 3<<20 {
		t.Errorf("a full set takes %d bytes", grown)
	}
	for revision := range count + 1 {
		if want := revision >= count/2 && revision < count; set.has(podPosition(revision)) != want {
			t.Fatalf("has revision %d: %t, want %t", revision, !want, want)
		}
	}
}

func TestAnEpochVoidsOnlyThePositionsOfItsResources(t *testing.T) {
	var all positions
	pod, node := podPosition(7), podPosition(7)
	node.resource.Name = "nodes"
	for _, at := range []position{pod, node} {
		all.given.add(at)
		all.held.add(at)
	}
	all.expire(func(r schema.GroupResource) bool { return r.Resource == "pods" })
	for at, void := range map[position]bool{pod: true, node: false} {
		if all.given.has(at) == void || all.held.has(at) == void || all.void.has(at) != void {
			t.Errorf("%+v: given %t, held %t, void %t", at, all.given.has(at), all.held.has(at), all.void.has(at))
		}
	}
}
