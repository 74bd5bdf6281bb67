package feed

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A change is an event in storage.
type change struct {
	kind            watch.EventType
	namespace, name string
	revision        consistency.Revision
}

func (c change) event() wire.Event {
	return wire.Event{Type: c.kind, Meta: wire.Meta{Namespace: c.namespace, Name: c.name, ResourceVersion: c.revision.String()}}
}

func changeOf(event wire.Event) change {
	revision, _ := consistency.ParseRevision(event.Meta.ResourceVersion)
	return change{event.Type, event.Meta.Namespace, event.Meta.Name, revision}
}

// randomHistory follows revision 10. Deletions may share a revision and, like a Table's bare rows, have no name.
func randomHistory(random *rand.Rand) (history []change) {
	revision := consistency.Revision(10)
	for range 1 + random.IntN(8) {
		revision += 1 + consistency.Revision(random.IntN(3))
		kind, count := []watch.EventType{watch.Added, watch.Modified, watch.Deleted}[random.IntN(3)], 1
		if kind == watch.Deleted {
			count += random.IntN(4)
		}
		for i := range count {
			history = append(history, change{kind, "", []string{"", strconv.Itoa(i)}[random.IntN(2)], revision})
		}
	}
	return history
}

// replay is a stream from a revision, with bookmarks wherever an apiserver could send one.
func replay(random *rand.Rand, history []change, from consistency.Revision) (stream []change) {
	for i, c := range history {
		if c.revision <= from {
			continue
		}
		stream = append(stream, c)
		if random.IntN(3) == 0 {
			bookmark := change{kind: watch.Bookmark, revision: c.revision}
			if i+1 < len(history) && random.IntN(2) == 0 {
				bookmark.revision = max(c.revision, history[i+1].revision-1)
			}
			stream = append(stream, bookmark)
		}
	}
	return stream
}

func TestStreamsCutAnywhereAddUpToTheHistory(t *testing.T) {
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		history, p := randomHistory(random), position{revision: 10}
		var all, got []change
		for cuts := 12; cuts >= 0; cuts-- {
			switch random.IntN(4) {
			case 0:
				p.complete()
			case 1:
				p = *p.fork(0)
			}
			stream := replay(random, history, p.resume())
			if cuts > 0 {
				stream = stream[:random.IntN(min(len(stream), 5)+1)]
			}
			for _, c := range stream {
				if p.advance(c.event()) {
					all = append(all, c)
				}
			}
		}
		got = slices.DeleteFunc(slices.Clone(all), func(c change) bool { return c.kind == watch.Bookmark })
		inOrder := slices.IsSortedFunc(all, func(a, b change) int { return int(a.revision) - int(b.revision) })
		if !slices.Equal(got, history) || !inOrder || p.lost {
			t.Fatalf("seed %d: delivered %v (lost: %t), want %v", seed, all, p.lost, history)
		}
	}
}

func TestAnEventThatCannotBePlacedIsDeliveredAndLosesThePosition(t *testing.T) {
	for _, revision := range []string{"9", "opaque", ""} {
		p := position{revision: 10}
		if !p.advance(wire.Event{Type: watch.Modified, Meta: wire.Meta{ResourceVersion: revision}}) || !p.lost {
			t.Errorf("after revision %q the position is %+v", revision, p)
		}
	}
}

func TestTheEventsRememberedAtOneRevisionAreBounded(t *testing.T) {
	p := position{revision: 10}
	for i := range maxAtRevision + 2 {
		if !p.advance(change{watch.Deleted, "", fmt.Sprint(i), 11}.event()) {
			t.Fatalf("deletion %d was not delivered", i)
		}
	}
	if len(p.delivered) != maxAtRevision || !p.lost {
		t.Errorf("%d events are remembered (lost: %t)", len(p.delivered), p.lost)
	}
}
