// Package guard notices when storage loses committed state, and keeps controllers from acting on it.
//
// Each request holds a Pass, through which the guard records what it shows and stops it at a fence. Traffic only raises
// suspicions. An incident needs a check: reads of the guard's own, judged against records made before they were sent.
//
//	pass, observe, vet       what a request does
//	check, cross, verdict    from a suspicion to evidence
//	incident, survey         from evidence to an account and an acknowledgement
//	epoch, poison, recovery  what follows an acknowledgement
//
// One lock guards all state, and is never held over I/O or a callback.
package guard

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// checkInterval is the pace of background checks and of the heartbeat.
	checkInterval = time.Second
	// idleAfter is how long a domain other than the core is checked after its last request.
	idleAfter = time.Minute
)

// Match selects resources.
type Match = func(schema.GroupResource) bool

// Config configures a Guard. Shared, Heartbeat and Policy may be left out.
type Config struct {
	Pool   *upstream.Pool
	Ledger *ledger.File
	// Shared holds the incidents of all replicas, which Ledger then mirrors.
	Shared    ledger.Journal
	Heartbeat Heartbeat
	Policy    Policy
	// Sessions names the sessions that have seen any of the resources.
	Sessions func(Match) []string
	// Processes learn of each incident while its fence is up, and add to its account.
	Processes *process.Table
	// OnEpoch must forget the floors and caches of the resources before it returns.
	OnEpoch func(Match)
	// OnIncident is told of each change of an incident.
	OnIncident func(Change, ledger.Incident)
	Log        *slog.Logger
}

// A Guard watches over the storage behind one pool of upstreams.
type Guard struct {
	config Config
	ctx    context.Context // ends with Run; checks outlive the requests that start them
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	storing sync.Mutex // orders writes to the ledger; taken before mu
	turning sync.Mutex // orders changes of epoch; taken before mu

	mu           sync.Mutex
	core, events *domain
	domains      map[string]*domain
	records      records
	incidents    []ledger.Incident // by id
	unsaved      map[incidentKey]bool
	untold       bool // the processes have yet to learn of a change to the incidents
	passes       map[*Pass]struct{}
	standings    map[standingKey]*standing
	denied       map[right]time.Time // when pawl's own credential was refused
	positions    positions
	tally        tally
}

// New returns a Guard that knows what the ledger holds. It moves no traffic.
func New(config Config) (*Guard, error) {
	g := &Guard{
		config: config, domains: map[string]*domain{}, records: newRecords(maxObjects), unsaved: map[incidentKey]bool{},
		passes: map[*Pass]struct{}{}, standings: map[standingKey]*standing{}, denied: map[right]time.Time{},
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.core, g.events = g.domain(ledger.CoreDomain), g.domain(ledger.EventsDomain)
	if err := g.load(); err != nil {
		g.stop()
		return nil, err
	}
	g.followProcesses()
	return g, nil
}

// Run checks storage and writes the ledger until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	g.followIncidents()
	g.every(checkInterval, g.patrol)
	g.every(saveInterval, g.save)
	if g.config.Heartbeat != (Heartbeat{}) {
		g.every(checkInterval, g.beat)
	}
	if g.config.Shared != nil {
		g.every(shareInterval, g.share)
	}
	<-ctx.Done()
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.tasks.Wait()
	g.save()
}

// every runs a task now and then at an interval, until Run ends.
func (g *Guard) every(interval time.Duration, task func()) {
	g.tasks.Go(func() {
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for g.ctx.Err() == nil {
			task()
			select {
			case <-tick.C:
			case <-g.ctx.Done():
			}
		}
	})
}

// patrol starts the background work that is not still running from the last time.
func (g *Guard) patrol() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for p := range g.passes {
		for _, d := range g.scope(p.resource()).all() {
			d.used = now
		}
	}
	g.prune()
	for _, d := range g.domains {
		switch {
		case d == g.events, d.Backend == localBackend && now.Sub(d.placed) < placeInterval:
		case d != g.core && now.Sub(d.used) > idleAfter:
			d.doubted = now // Nothing watches it, so it is checked before it is next served.
		default:
			g.join(&d.patrolling, func() error { return g.patrolDomain(d) })
		}
	}
}

func (g *Guard) patrolDomain(d *domain) error {
	if d != g.core && g.place(d) == localBackend {
		return nil
	}
	g.vetPeers(d)
	return g.check(d, target{}, brief{thorough: true, patrol: true})
}
