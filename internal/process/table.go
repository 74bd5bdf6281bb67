package process

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	maxProcesses = 10_000
	// maxAllCollections bounds the views of all processes together.
	maxAllCollections = 200_000
	// forgetAfter is how long a process with no open watch is remembered.
	forgetAfter = time.Hour
	// sweepEvery is how often the table looks for processes to forget.
	sweepEvery = time.Minute
)

// A Table holds the processes that call one pawl, and the recoveries that they are in. It is safe for concurrent use.
type Table struct {
	one One

	mu          sync.Mutex
	processes   map[string]*process
	collections int // in all views
	swept       time.Time
	recoveries  []*recovery // by id
	epoch       uint64      // how many fences have lifted
	// holders has the latest term of each Lease.
	holders map[types.NamespacedName]*term
}

// NewTable returns an empty table.
func NewTable(one One) *Table {
	return &Table{one: one, processes: map[string]*process{}, holders: map[types.NamespacedName]*term{}}
}

// find returns a caller's process. One that nobody has vouched for is judged, and not remembered.
func (t *Table) find(c Caller, now time.Time) *process {
	name, exact := t.one.name(c)
	p := t.processes[name]
	if p != nil && c.User != "" {
		return p
	}
	p = &process{
		name: name, exact: exact, users: set{}, groups: set{}, leases: map[types.NamespacedName]ledger.HeldLease{},
		view: view{collections: map[ledger.Collection]*collection{}}, writes: map[*openWrite]struct{}{},
	}
	if c.User != "" && t.makeRoom(now) {
		t.processes[name] = p
	}
	return p
}

// makeRoom forgets idle processes, and if the table is still full, the tenth that has been silent for longest.
func (t *Table) makeRoom(now time.Time) bool {
	full := len(t.processes) >= maxProcesses
	if now.Sub(t.swept) < sweepEvery && (!full || now.Sub(t.swept) < time.Second) {
		return !full
	}
	t.swept = now
	idle := slices.DeleteFunc(slices.Collect(maps.Values(t.processes)), func(p *process) bool { return p.view.open > 0 })
	slices.SortFunc(idle, func(a, b *process) int { return a.seen.Compare(b.seen) })
	for i, p := range idle {
		if now.Sub(p.seen) > forgetAfter || full && i < maxProcesses/10 {
			t.collections -= len(p.view.collections)
			delete(t.processes, p.name)
		}
	}
	return len(t.processes) < maxProcesses
}

// Follow takes in all the incidents that the ledger keeps. It must learn of one while its fence is up, since whoever
// has used the domain by then is old, and of its acknowledgement before the fence lifts.
func (t *Table) Follow(accounts []Account) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	recoveries := make([]*recovery, len(accounts))
	for n, account := range accounts {
		i := slices.IndexFunc(t.recoveries, func(r *recovery) bool { return r.Same(account.Incident) })
		r := newRecovery()
		if i >= 0 {
			r = t.recoveries[i]
		}
		r.follow(account, now)
		if i < 0 {
			t.begin(r, now)
		}
		if r.fenced() && !account.Open() {
			t.epoch++
			r.lifted, r.epoch = now, t.epoch
		}
		recoveries[n] = r
	}
	t.recoveries = recoveries
}

// begin finds a recovery's old processes.
func (t *Table) begin(r *recovery, now time.Time) {
	for _, o := range r.olds {
		if o.Parent != "" && o.Parent == t.one.Parent && o.Name != t.one.Name && !o.Restarted {
			o.learn(ledger.OldProcess{Restarted: true})
		}
	}
	for _, p := range t.processes {
		if !r.Past && p.used(r.Covers) && (p.view.open > 0 || now.Sub(p.seen) <= forgetAfter) {
			record := p.record(t.one.Parent)
			record.Watches, record.ViewUnknown = p.view.held(r.Covers, now)
			r.add(record, now)
		}
	}
}

// Amendments returns what has been learnt of incidents since the last call.
func (t *Table) Amendments() (amendments []ledger.Incident) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.recoveries {
		if amendment, ok := r.amendment(); ok {
			amendments = append(amendments, amendment)
		}
	}
	return amendments
}

// SawPod is told what storage holds of a refused process's pod: since when all its containers have run, or that it is gone.
func (t *Table) SawPod(pod ledger.Pod, running time.Time, gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name, _ := t.one.name(Caller{Pod: pod}); !gone && t.processes[name] != nil && t.processes[name].pod == pod {
		t.processes[name].leadership.restarted(running)
	}
	for _, r := range t.recoveries {
		for _, o := range r.olds {
			// Behind the fence another restore may bring a pod back. And this pawl's own is not gone, whatever storage says.
			ended := gone && !r.fenced() && o.Name != t.one.Name
			if o.Pod == pod && !o.Restarted && (ended || running.After(r.Opened)) {
				o.learn(ledger.OldProcess{Restarted: true})
			}
		}
	}
}
