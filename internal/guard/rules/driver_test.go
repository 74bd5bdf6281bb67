package rules_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/guard/survey"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A driver is a guard for the model: it makes the rules' reads one at a time, and writes down what happens.
type driver struct {
	*cluster
	m         *rules.Machine
	inventory *inventory.Inventory
	gates     *rules.Gates
	fences    []rules.Fence // yet to be surveyed
	// between runs before each read, and returns which of so many that wait is next.
	between func(waiting int) int
	log     []string
	states  map[string]rules.State
}

func newDriver(urls ...string) *driver {
	d := &driver{cluster: newCluster(urls...), between: func(int) int { return 0 }, states: map[string]rules.State{}}
	d.start(ledger.Records{})
	return d
}

func (d *driver) start(stored ledger.Records) {
	d.inventory = inventory.New(inventory.MaxObjects, stored)
	d.m = rules.New(d.now, rules.Config{World: d.cluster, Inventory: d.inventory}, stored.Summary)
	d.do(func(*rules.Machine) {})
}

// restartPawl keeps what a ledger would.
func (d *driver) restartPawl() {
	stored, incidents := ledger.Records{Summary: d.m.Summary()}, d.m.Incidents()
	for resource := range d.inventory.Resources() {
		stored.Summary.HighWaters = append(stored.Summary.HighWaters, d.inventory.HighWater(resource))
	}
	for _, known := range d.records() {
		stored.Objects = append(stored.Objects, known.Object)
	}
	d.start(stored)
	d.do(func(m *rules.Machine) {
		for _, incident := range incidents {
			m.Adopt(0, incident)
		}
		m.BlockUnfollowed()
	})
}

func (d *driver) records() (all []inventory.Record) {
	for resource := range d.inventory.Resources() {
		all = slices.AppendSeq(slices.AppendSeq(all, d.inventory.Newest(resource, true)), d.inventory.Newest(resource, false))
	}
	slices.SortFunc(all, inventory.NewestFirst)
	return all
}

func (d *driver) note(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if n := len(d.log); n > 0 && strings.Contains(line, ":") && strings.TrimSuffix(d.log[n-1], ", repeatedly") == line {
		d.log, line = d.log[:n-1], line+", repeatedly"
	}
	d.log = append(d.log, line)
}

func (d *driver) moment() time.Time {
	d.now = d.now.Add(time.Millisecond)
	return d.now
}

func (d *driver) do(input func(*rules.Machine)) {
	input(d.m.At(d.moment()))
	output := d.m.Output()
	d.gates, d.fences = cmp.Or(output.Gates, d.gates), append(d.fences, output.Fences...)
	for _, epoch := range output.Epochs {
		if d.note("a new epoch begins"); epoch.Forget {
			d.inventory.Drop(epoch.Resources)
		}
	}
	for _, fence := range output.Fences {
		d.note("incident %d: %s", fence.Incident.ID, fence.Incident.Evidence.Kind)
	}
	for _, name := range slices.Sorted(maps.Keys(d.m.Summary().Domains)) {
		if state := d.gates.Named(name).State; state != d.states[name] {
			d.states[name] = state
			d.note("%s is %s", name, state)
		}
	}
}

func (d *driver) perform(task rules.Task, why rules.Why) error {
	var job *rules.Job
	d.do(func(m *rules.Machine) { job = m.Start(task, why) })
	for waiting := job.Reads(); ; waiting = append(waiting, job.Reads()...) {
		if over, err := job.Result(); over {
			d.survey()
			return err
		}
		i := d.between(len(waiting))
		read := waiting[i]
		waiting, d.now = slices.Delete(waiting, i, i+1), d.now.Add(read.After)
		answer := d.read(*read)
		if quiet := task.Kind == rules.ApartTest && d.apart.objects == nil; !quiet && (answer.Link != nil || read.As == rules.As{}) {
			d.note("%s", describe(*read, answer))
		}
		d.do(func(m *rules.Machine) { m.Answer(read, answer) })
	}
}

// read goes to the first server that is fit for it and answers, as the pool would.
func (d *driver) read(read rules.Read) (answer rules.Answer) {
	if read.Like != nil {
		read.At.Upstream = read.Like.Link.URL()
	}
	for _, s := range d.servers {
		if read.At.Upstream != "" && read.At.Upstream != s.url {
			continue
		}
		answer = rules.Answer{Outcome: rules.Screened, Err: errors.New("no apiserver is fit")}
		if !slices.ContainsFunc(d.gates.Screens(read.Screen), func(domain string) bool { return !d.test(domain, s).Serves(read.Verb) }) {
			if answer = d.answer(s, read); !s.down {
				break
			}
		}
	}
	return answer
}

func (d *driver) test(domain string, s *server) (condition rules.Condition) {
	at, needed := rules.Target{Upstream: s.url}, false
	if d.do(func(m *rules.Machine) { needed = m.NeedsTest(domain, at, s.link, d.now) }); needed {
		_ = d.perform(rules.Task{Kind: rules.PoisonTest, Domain: domain, At: at}, rules.Why{Link: s.link})
	}
	return d.m.Condition(domain, at)
}

func describe(read rules.Read, answer rules.Answer) string {
	verb, got := read.Verb.String(), "absent"
	switch {
	case answer.Err != nil:
		got = answer.Err.Error()
	case read.Backend:
		verb, got = "locate", answer.Backend
	case read.Whole:
		got = "the names"
	case read.Ref.Name == "", read.Verb == rules.List && read.Ref == rules.KubeSystem:
		got = answer.Listed.String()
	case answer.Exists():
		got = answer.Revision.String()
	}
	if read.Cached {
		verb = "cached " + verb
	} else if read.Exact != 0 {
		verb = "exact " + verb
	}
	if read.As.Callers && !read.Own {
		verb = "a caller's " + verb
	}
	if read.Like != nil {
		read.At.Upstream = read.Like.Link.URL()
	}
	return strings.TrimSuffix(fmt.Sprintf("%s %s at %s", verb, read.Ref.Key, read.At.Upstream), " at ") + ": " + got
}

func (d *driver) survey() {
	var model sync.Mutex // A survey makes several reads at once.
	for len(d.fences) > 0 {
		fence := d.fences[0]
		d.fences = d.fences[1:]
		account := survey.New(fence, d.inventory, d.now, func(_ context.Context, read rules.Read, _ string, _ any) rules.Answer {
			model.Lock()
			defer model.Unlock()
			read.As.Callers = true
			return d.answer(&server{link: d.servers[0].link}, read)
		}).Run(context.Background())
		d.do(func(m *rules.Machine) { m.Amend(account) })
	}
}

func (d *driver) tick() {
	var tasks []rules.Task
	d.now = d.now.Add(rules.Interval)
	d.do(func(m *rules.Machine) { tasks = m.Tick(nil) })
	for _, task := range tasks {
		_ = d.perform(task, rules.Why{})
	}
}

func (d *driver) acknowledge() {
	d.do(func(m *rules.Machine) {
		for _, incident := range m.Incidents() {
			m.Retest(incident.Domain)
			m.Amend(ledger.Incident{Domain: incident.Domain, Epoch: incident.Epoch, Ack: ledger.Ack{Time: d.now}})
		}
	})
	for more := true; more; {
		d.do(func(m *rules.Machine) { _, more = m.Follow() })
	}
}

// saw records what traffic shows of an object, and returns whether that calls for a check.
func (d *driver) saw(key ledger.Key, seen consistency.Sighting, state ledger.State, source rules.Source) (contradicts bool) {
	if d.gates.Of(key.Resource).Home == nil {
		d.do(func(m *rules.Machine) { m.Meet(key.Resource) })
	}
	route, sight := d.gates.Of(key.Resource), rules.Sight{Revision: seen.Revision, Source: source, Arrived: d.moment()}
	if route.Home.Traffic.Show(seen.Revision); !route.Records() {
		return false
	}
	ref := ledger.Ref{Key: key, Version: "v1"}
	if rules.IsEvents(key.Resource) {
		d.inventory.Raise(ref, seen.Revision, d.moment(), func() bool { return true })
		return false
	}
	d.inventory.Put(ledger.Object{Ref: ref, Sighting: seen, State: state}, d.moment(), func(known inventory.Record) bool {
		contradicts = sight.Contradicts(known)
		return sight.Replaces(known)
	})
	return contradicts
}

func (d *driver) writeSeen(key ledger.Key) {
	d.saw(key, d.write(key).Sighting, ledger.Live, rules.Committed)
}

func (d *driver) delete(key ledger.Key, seen bool) {
	if last := d.storage.objects[key]; last.Exists() {
		if last.Revision = d.commit(key, "").Revision; seen {
			d.saw(key, last, ledger.Deleted, rules.Committed)
		}
	}
}

// await is a request's wait for a check, and for the Narrow one that may stand in for it.
func (d *driver) await(r rules.Request, task rules.Task) error {
	if d.gates.Named(task.Domain).State != rules.PartlyChecked {
		if err := d.perform(task, rules.Why{}); err == nil || !d.gates.Named(task.Domain).MayNarrow() {
			return err
		}
	}
	err := d.perform(r.Narrowed(task, identity.Key{}), rules.Why{Verb: rules.List, Ref: ledger.Ref{Key: ledger.Key{Resource: r.Resource}}})
	if errors.Is(err, rules.ErrOwnAnswers) {
		return d.perform(task, rules.Why{})
	}
	return err
}

// list is a client's quorum list, with the check that its answer calls for.
func (d *driver) list(resource ledger.Resource, s *server) error {
	listed, why := d.lists(s).clone(), rules.Why{Link: s.link}
	if (rules.Sight{Revision: listed.revision, Source: rules.Current, HighWater: d.inventory.HighWater(resource).Revision}).ContradictsHighWater() {
		why.Suspects = append(why.Suspects, ledger.Key{Resource: resource})
	}
	for _, key := range slices.SortedFunc(maps.Keys(listed.objects), func(a, b ledger.Key) int { return cmp.Compare(a.Name, b.Name) }) {
		if key.Resource == resource && d.saw(key, listed.objects[key], ledger.Live, rules.Current) {
			why.Suspects = append(why.Suspects, key)
		}
	}
	if len(why.Suspects) == 0 {
		return nil
	}
	return d.perform(rules.Task{Kind: rules.Awaited, Domain: d.gates.Of(resource).Home.Name}, why)
}
