package rules_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// TestMain sets defaults that -rapid.seed and -rapid.checks override.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	m.Run()
}

var resources = []ledger.Resource{{Name: "configmaps"}, {Name: "pods"}, {Group: "example.com", Name: "widgets"}}

// A story draws what happens to a cluster.
type story struct {
	*driver
	t *rapid.T
}

// tell checks a property on seeded stories.
func tell(t *testing.T, property func(story)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) { property(story{newDriver("A", "B"), t}) })
}

func (s story) fail(problem string) { s.t.Fatalf("%s:\n%s", problem, strings.Join(s.log, "\n")) }

func (s story) anyServer() *server { return rapid.SampledFrom(s.servers).Draw(s.t, "server") }

func (s story) anyResource() ledger.Resource {
	return rapid.SampledFrom(resources).Draw(s.t, "resource")
}

func (s story) anyKey() ledger.Key {
	return ledger.Key{Resource: s.anyResource(), Name: rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(s.t, "name")}
}

// change writes or deletes an object, mostly where pawl sees it.
func (s story) change() {
	switch key, n := s.anyKey(), rapid.IntRange(0, 6).Draw(s.t, "change"); n {
	case 0:
		s.write(key)
	case 1, 2:
		s.delete(key, n == 1)
	default:
		s.writeSeen(key)
	}
}

func (s story) some(steps ...func()) {
	for range rapid.IntRange(0, 25).Draw(s.t, "steps") {
		steps[rapid.IntRange(0, len(steps)-1).Draw(s.t, "step")]()
	}
}

// shuffle answers reads in any order, and lets clients write between any two.
func (s story) shuffle(writes bool) {
	s.between = func(waiting int) int {
		if writes && rapid.Bool().Draw(s.t, "writes") {
			s.change()
		}
		return rapid.IntRange(0, waiting-1).Draw(s.t, "next")
	}
}

func TestAHistoryWithoutLossOpensNoIncident(t *testing.T) {
	tell(t, func(s story) {
		s.shuffle(true)
		s.some(s.change, s.change, s.tick, s.restartPawl,
			func() { s.restart(s.anyServer()) },
			func() { s.anyServer().stalled = true },
			func() { s.anyServer().down = rapid.Bool().Draw(s.t, "down") },
			func() {
				s.outcomes[s.anyResource()] = rules.Outcome(rapid.IntRange(0, int(rules.Throttled)).Draw(s.t, "outcome"))
			},
			func() {
				s.own = rapid.SampledFrom([]rules.Outcome{rules.Answered, rules.Failed, rules.Throttled}).Draw(s.t, "own")
			},
			func() { s.request(rules.Request{Verb: rules.List, Resource: s.anyResource()}, true) },
			func() { _ = s.list(s.anyResource(), s.anyServer()) },
			func() { s.do(func(m *rules.Machine) { m.Trouble(s.anyResource(), "tenant") }) },
			// A client can make anything look suspect.
			func() {
				_ = s.perform(rules.Task{Domain: ledger.CoreDomain}, rules.Why{Suspects: []ledger.Key{s.anyKey(), {Resource: s.anyResource()}}})
			},
		)
		clear(s.outcomes)
		s.own = rules.Answered
		for _, server := range s.servers {
			server.down = false
		}
		s.wantHealthy()
	})
}

func (s story) wantHealthy() {
	s.tick()
	s.tick() // The budget may have left the core out once.
	if len(s.m.Incidents()) > 0 || s.gates.Named(ledger.CoreDomain).State != rules.Healthy {
		s.fail("the core is not healthy")
	}
	for _, resource := range resources[:2] {
		if s.gates.Of(resource).Home.Name != ledger.CoreDomain {
			s.fail(resource.String() + " have left the core")
		}
	}
}

func TestLateListsOpenNoIncident(t *testing.T) {
	tell(t, func(s story) {
		s.shuffle(true)
		s.some(s.change, s.change, s.tick, s.restartPawl,
			func() {
				s.trail(s.anyServer(), time.Duration(rapid.IntRange(1, 1800).Draw(s.t, "ms"))*time.Millisecond)
			},
			func() { _ = s.list(s.anyResource(), s.anyServer()) },
		)
		s.tick()
		s.wantHealthy()
	})
}

func TestARequestThatTheClusterWouldServeIsServed(t *testing.T) {
	tell(t, func(s story) {
		s.shuffle(true)
		s.some(s.change, s.change, s.tick, s.restartPawl,
			func() {
				s.own = rapid.SampledFrom([]rules.Outcome{rules.Answered, rules.Refused, rules.Failed, rules.Throttled}).Draw(s.t, "own")
			},
			func() {
				s.outcomes[resources[1]] = rapid.SampledFrom([]rules.Outcome{rules.Answered, rules.Failed, rules.Errored}).Draw(s.t, "pods")
			},
			func() {
				s.request(rules.Request{Verb: rules.List, Resource: resources[0], Session: "operator"}, rapid.Bool().Draw(s.t, "first"))
				if !strings.HasPrefix(s.log[len(s.log)-1], "operator is served") {
					s.fail("it was not served")
				}
			},
		)
	})
}

func TestTheBackgroundKeepsToItsBudget(t *testing.T) {
	const seconds = 60
	for name, each := range map[string]func(d *driver, second int){
		"mass deletions": func(d *driver, second int) {
			for n := range 200 {
				d.delete(ledger.Key{Resource: resources[0], Name: fmt.Sprint(second-2, "-", n)}, false)
				d.writeSeen(ledger.Key{Resource: resources[0], Name: fmt.Sprint(second, "-", n)})
			}
		},
		"many groups": func(d *driver, _ int) {
			for n := range 100 {
				resource := ledger.Resource{Group: fmt.Sprint(n, ".example.com"), Name: "widgets"}
				d.backends[resource.Group] = "adapter"
				d.writeSeen(ledger.Key{Resource: resource, Name: "a"})
				d.gates.Of(resource).Home.Traffic.Use()
			}
		},
	} {
		d := newDriver("A", "B", "C")
		for second := range seconds {
			each(d, second)
			d.tick()
			clear(d.history)
			if age := d.now.Sub(d.m.DomainStatus(ledger.CoreDomain).GetLastCheck().AsTime()); age > 2*rules.Interval {
				t.Fatalf("%s: the core's last check is %s old", name, age)
			}
		}
		// The last interval may end in debt.
		if d.requests > (seconds+2)*rules.Budget {
			t.Errorf("%s: %d requests in %d s", name, d.requests, seconds)
		}
	}
}

// rollBack makes a history, loses the end of it, and lets others write on.
func (s story) rollBack(bump consistency.Revision) {
	s.shuffle(false)
	s.some(s.change, s.change, s.tick)
	s.snapshot = s.storage.clone()
	s.some(s.change, s.change, s.change, s.tick)
	if s.tick(); rapid.Bool().Draw(s.t, "pawl restarts") {
		s.restartPawl()
	}
	s.restore(bump)
	s.some(func() { s.write(ledger.Key{Resource: ledger.Resource{Name: "nodes"}, Name: "busy"}) })
}

func TestALossThatLeavesEvidenceOpensAnIncident(t *testing.T) {
	tell(t, func(s story) {
		bump := rapid.SampledFrom([]consistency.Revision{0, 1000}).Draw(s.t, "bump")
		s.rollBack(bump)
		restarted := bump > 0 || rapid.Bool().Draw(s.t, "apiservers restart")
		for _, server := range s.servers {
			if restarted {
				s.restart(server)
			}
		}
		var inBackground, inList bool
		for _, known := range s.records() {
			stored := s.storage.objects[known.Key]
			older := stored.Exists() && stored.Revision < known.Revision
			inBackground = inBackground || older && known.State == ledger.Live || restarted && s.storage.revision < known.Revision
			inList = inList || older && restarted
		}
		for range 3 {
			s.tick()
		}
		if inBackground && len(s.m.Incidents()) == 0 {
			s.fail("the background checks missed the loss")
		}
		for _, resource := range resources {
			_ = s.list(resource, s.anyServer())
		}
		if n := len(s.m.Incidents()); n > 1 || inList && n == 0 {
			s.fail("a client's lists did not lead to exactly one incident")
		}
	})
}

func TestOnlyAnApiserverThatRanThroughTheRestoreIsPoisoned(t *testing.T) {
	tell(t, func(s story) {
		s.rollBack(0)
		old, restarted := s.servers[0], s.servers[1]
		s.restart(restarted)
		if s.tick(); len(s.m.Incidents()) == 0 {
			return
		}
		shows := slices.ContainsFunc(s.m.Incidents()[0].Lost, func(l ledger.Loss) bool { return old.cache.objects[l.Object.Key] == l.Recorded })
		if rapid.Bool().Draw(s.t, "acknowledged") {
			s.acknowledge()
		}
		s.do(func(m *rules.Machine) { m.Retest(ledger.CoreDomain) })
		if shows && s.test(ledger.CoreDomain, old) != rules.Poisoned || s.test(ledger.CoreDomain, restarted) >= rules.Poisoned {
			s.fail("an apiserver was misjudged")
		}
		if s.restart(old); s.test(ledger.CoreDomain, old) >= rules.Poisoned {
			s.fail("a restart did not end the poison")
		}
	})
}
