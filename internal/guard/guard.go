// Package guard notices when storage loses committed state, and keeps controllers from acting on it.
//
// Package rules decides; the guard makes the reads that it asks for, and keeps the fence. Each request holds an
// Admission, which reads the rules' latest gates without a lock, and records what the request shows in the inventory.
//
//	admission.go, observe.go, resume.go, vet.go  what a request does
//	await.go                                     how it waits for a check
//	task.go, read.go, credentials.go             the rules' reads
//	incident.go, store.go, inspect.go            an incident's survey, acknowledgement and storage
package guard

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/share"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// Match selects resources.
type Match = func(schema.GroupResource) bool

// Config configures a Guard. Shared, Heartbeat and Policy may be left out.
type Config struct {
	Pool   *upstream.Pool
	Ledger *ledger.File
	// Shared holds the incidents of all replicas, which Ledger then mirrors.
	Shared    ledger.Journal
	Heartbeat ledger.Ref
	Policy    rules.Policy
	// Sessions names the sessions that have seen any of the resources.
	Sessions func(Match) []string
	// Processes learn of each incident while its fence is up, and add to its account.
	Processes *process.Table
	// OnEpoch must forget the floors and caches of the resources before it returns, and must not call the guard.
	OnEpoch func(Match)
	// OnIncident is told of each change of an incident.
	OnIncident func(Change, ledger.Incident)
	Log        *slog.Logger
}

// A Guard watches over the storage behind one pool of upstreams.
type Guard struct {
	config     Config
	ctx        context.Context // ends with Run; checks outlive the requests that start them
	stop       context.CancelFunc
	spawning   sync.Mutex // orders stop and new goroutines
	goroutines sync.WaitGroup

	// What requests use, with no lock in common.
	gates     atomic.Pointer[rules.Gates]
	inventory *inventory.Inventory
	open      openRequests
	held      heldRevisions
	fits      sync.Map // fitKey to the *rules.Gate for which the link Fits

	world      *world
	queues     share.Queues[rules.Task, rules.Why]
	store      store
	answered   atomic.Int64 // when a read with pawl's own credential last was, in Unix nanoseconds
	ownSent    atomic.Int64 // when the latest such read had been sent
	gaveUp     atomic.Int64 // above answered, if a request has since waited for the next in vain
	overtaking atomic.Bool  // tryToOvertake is under way

	mu      sync.Mutex // never held over I/O
	rules   *rules.Machine
	surveys map[string]chan struct{} // by domain; closed when its latest has ended
	unsaved map[rules.IncidentKey]bool
	// nextFence is closed, and replaced, when a fence goes up.
	nextFence chan struct{}
	// problems holds the latest error of each thing that the guard keeps doing.
	problems map[chore]string
}

// New returns a Guard that knows what the ledger holds. It moves no traffic.
func New(config Config) (*Guard, error) {
	g := &Guard{config: config, surveys: map[string]chan struct{}{}, unsaved: map[rules.IncidentKey]bool{}, problems: map[chore]string{}}
	g.nextFence = make(chan struct{})
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.world = &world{pool: config.Pool, open: &g.open}
	if err := g.load(); err != nil {
		g.stop()
		return nil, err
	}
	return g, nil
}

// Run checks storage and writes the ledger until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	g.followIncidents()
	g.every(rules.Interval, g.tick)
	g.every(saveInterval, g.save)
	if g.config.Heartbeat.Name != "" {
		g.every(rules.Interval, g.beat)
	}
	if g.config.Shared != nil {
		g.every(shareInterval, g.share)
	}
	<-ctx.Done()
	g.halt()
	g.save()
}

func (g *Guard) halt() {
	g.spawning.Lock()
	g.stop()
	g.spawning.Unlock()
	g.goroutines.Wait()
}

// spawn runs work on a goroutine that Run waits for, and reports whether it was in time for that.
func (g *Guard) spawn(work func()) bool {
	g.spawning.Lock()
	defer g.spawning.Unlock()
	running := g.ctx.Err() == nil
	if running {
		g.goroutines.Go(work)
	}
	return running
}

// every runs work now and then at an interval, until Run ends.
func (g *Guard) every(interval time.Duration, work func()) {
	g.spawn(func() {
		for tick := time.Tick(interval); g.ctx.Err() == nil; {
			work()
			select {
			case <-tick:
			case <-g.ctx.Done():
			}
		}
	})
}

// do gives the rules an input, and carries out what follows from it.
func (g *Guard) do(input func(*rules.Machine)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	input(g.rules.At(time.Now()))
	output := g.rules.Output()
	// Floors and caches go first, so that no request of a new epoch meets an old one.
	for _, epoch := range output.Epochs {
		g.config.OnEpoch(epoch.Resources.ByGroupResource)
	}
	if output.Gates != nil {
		g.gates.Store(output.Gates)
	}
	for _, epoch := range output.Epochs {
		g.endEpoch(epoch)
	}
	if output.Accounts {
		g.config.Processes.Follow(g.rules.Accounts())
	}
	for _, key := range output.Amended {
		g.unsaved[key] = true
	}
	for _, fence := range output.Fences {
		g.startSurvey(fence)
		close(g.nextFence)
		g.nextFence = make(chan struct{})
	}
	for _, retired := range output.Retire {
		linkOf(retired).Retire()
	}
	for _, warning := range output.Warnings {
		g.config.Log.LogAttrs(g.ctx, slog.LevelWarn, warning.Message, warning.Attrs...)
	}
}

// endEpoch follows the new gates, so that whatever an earlier request still records is dropped too.
func (g *Guard) endEpoch(epoch rules.Epoch) {
	for a := range g.open.all() {
		a.endIfRenewed()
	}
	g.held.left.Move(epoch.Resources, &g.held.void)
	if epoch.Forget {
		g.inventory.Drop(epoch.Resources)
	}
}
