package rules_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// TestScripts runs testdata. "start A B" makes a cluster with those apiservers; "given" and "when" run the lines below
// them, and "when" prints each read with its answer, and what follows. Run it with -rewrite to take the new output.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var d *driver
		datadriven.RunTest(t, path, func(t *testing.T, step *datadriven.TestData) string {
			if step.Cmd == "start" {
				var urls []string
				for _, arg := range step.CmdArgs {
					urls = append(urls, arg.Key)
				}
				d = newDriver(urls...)
			}
			d.log = nil
			for line := range strings.Lines(step.Input) {
				words := strings.Fields(line)
				d.run(t, words[0], words[1:])
			}
			if step.Cmd != "when" {
				return ""
			}
			return strings.Join(d.log, "\n")
		})
	})
}

func resourceNamed(name string) ledger.Resource {
	name, group, _ := strings.Cut(name, ".")
	return ledger.Resource{Group: group, Name: name}
}

// keysOf reads "RESOURCE NAME...".
func keysOf(args []string) (keys []ledger.Key) {
	for _, name := range args[1:] {
		keys = append(keys, ledger.Key{Resource: resourceNamed(args[0]), Name: name})
	}
	return keys
}

func (d *driver) run(t *testing.T, command string, args []string) {
	t.Helper()
	onKeys := map[string]func(ledger.Key){
		"write": d.writeSeen, "write-unseen": func(key ledger.Key) { d.write(key) },
		"delete": func(key ledger.Key) { d.delete(key, true) }, "delete-unseen": func(key ledger.Key) { d.delete(key, false) },
	}
	outcomes := map[string]rules.Outcome{"mend": rules.Answered, "refuse": rules.Refused, "break": rules.Errored, "throttle": rules.Throttled}
	if do := onKeys[command]; do != nil {
		for _, key := range keysOf(args) {
			do(key)
		}
		return
	} else if outcome, ok := outcomes[command]; ok {
		if d.outcomes[resourceNamed(args[0])] = outcome; args[0] == "pawl" {
			d.own = outcome
		}
		return
	}
	switch command {
	case "snapshot":
		d.snapshot = d.storage.clone()
	case "restore":
		d.restore(map[bool]consistency.Revision{true: 1000}[slices.Contains(args, "bumped")])
	case "restart":
		d.restart(d.server(args[0]))
	case "stop":
		s := d.server(args[0])
		s.down, s.unnoticed = true, slices.Contains(args, "unnoticed")
	case "stop-soon":
		s := d.server(args[0])
		d.soon(func() { s.down = true })
	case "queue-pawl-soon":
		d.soon(func() { d.own = rules.Failed })
	case "unready":
		d.unready = true
	case "diverge":
		d.server(args[0]).storage = new(d.storage.clone())
	case "stall":
		d.server(args[0]).stalled = true
	case "trail":
		pause, _ := time.ParseDuration(args[1])
		d.trail(d.server(args[0]), pause)
	case "split-leases":
		d.apart.objects = map[ledger.Key]consistency.Sighting{}
	case "wipe-leases":
		d.apart = state{revision: 1, objects: map[ledger.Key]consistency.Sighting{}}
	case "caveats":
		for _, caveat := range d.m.Caveats() {
			d.note("%s in %s", caveat.GetKind(), caveat.GetDomain())
		}
	case "backend":
		d.backends[args[0]] = args[1]
	case "wait":
		pause, _ := time.ParseDuration(args[0])
		d.now = d.now.Add(pause)
	case "restart-pawl":
		d.restartPawl()
	case "tick":
		d.tick()
	case "ack":
		d.acknowledge()
	case "trouble":
		d.do(func(m *rules.Machine) { m.Trouble(resourceNamed(args[0]), args[1]) })
	case "list":
		d.noteFailure(d.list(resourceNamed(args[0]), d.server(args[1])))
	case "test":
		d.note("%s is %s", args[0], d.test(ledger.CoreDomain, d.server(args[0])))
	case "list-over":
		d.do(func(m *rules.Machine) {
			d.note("%s fits: %t", args[0], m.Fit(ledger.CoreDomain, d.server(args[0]).link, rules.Request{Verb: rules.List}) < rules.Tainted)
		})
	case "test-as-callers":
		s := d.server(args[0])
		test := rules.Task{Kind: rules.PoisonTest, Domain: ledger.CoreDomain, At: rules.Target{Upstream: s.url}}
		d.noteFailure(d.perform(rules.Request{}.Narrowed(test, identity.Key{}), rules.Why{Link: s.link}))
		d.note("%s is %s", s.url, d.m.Condition(test.Domain, test.At))
	case "request":
		d.request(rules.Request{Verb: rules.List, Resource: resourceNamed(args[0]), Session: args[1], Observe: slices.Contains(args, "observed")}, slices.Contains(args, "first"))
	default:
		t.Fatalf("there is no command %q", command)
	}
}

// soon lets a fault begin in the middle of the next check.
func (d *driver) soon(fault func()) {
	at := d.now.Add(300 * time.Millisecond)
	d.between = func(int) int {
		if d.now.After(at) {
			fault()
		}
		return 0
	}
}

// request says what a list is held for, makes those checks, and says what becomes of it.
func (d *driver) request(r rules.Request, first bool) {
	route := d.gates.Of(r.Resource)
	for _, gate := range route.Gates() {
		if hold, task := r.Hold(gate, first); hold != rules.NotHeld && route.Fence() == 0 {
			d.note("%s waits before %s", r.Session, map[rules.Hold]string{rules.BeforeAnswer: "its answer", rules.BeforeSending: "it is sent"}[hold])
			if d.noteFailure(d.await(r, task)) {
				return
			}
		}
	}
	if d.gates.Of(r.Resource).Fence() != 0 && r.Waits() {
		d.note("%s is refused", r.Session)
	} else {
		d.note("%s is served", r.Session)
	}
}

func (d *driver) noteFailure(err error) bool {
	if err != nil {
		d.note("the check gets no answer")
	}
	return err != nil
}
