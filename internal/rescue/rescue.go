// Package rescue saves the objects that a rollback lost, while pawl's cache or a poisoned apiserver still holds them.
//
//	rescue, job  one job for each incident, which tries until it is over
//	pass         one try: each source in turn, resource by resource
//	cached       the cache as a source: set aside on disk at once, and compared afterwards
//	apiserver    a watch cache as a source
//	list         one of its resources, listed at revision 0: once for names, and once for content
//	judge        which versions are lost
//	storage      the gets that judge needs
//
// Every request carries pawl's own credential.
package rescue

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// pause is the time between tries, and between looks at the incidents.
	pause = time.Second
	// glance is how often a wait looks at what it waits for.
	glance = 20 * time.Millisecond
	// stopPatience is how long a rescue may prolong a stop. With the drain it is within a pod's default grace period.
	stopPatience = 15 * time.Second
)

var secrets = schema.GroupResource{Resource: "secrets"}

// Config configures a Rescuer. Only Cache may be nil.
type Config struct {
	Guard *guard.Guard
	Pool  *upstream.Pool
	Cache *cache.Cache
	Store manifests.Store
	// Ledger is the name of the guard's file, and Alone reports whether the state directory has no other.
	Ledger string
	Alone  func() bool
	// Secrets lets Secrets be read and saved.
	Secrets bool
	Log     *slog.Logger
}

// A Rescuer saves the lost objects of a guard's incidents.
type Rescuer struct {
	Config
	// turn lets one job at a time hold the names of a resource's objects in memory.
	turn chan struct{}

	mu   sync.Mutex
	jobs []*job // one for each incident that the guard keeps
	// arrived tells Run of a new job.
	arrived chan struct{}
}

// New returns a Rescuer that moves no traffic.
func New(config Config) *Rescuer {
	return &Rescuer{Config: config, turn: make(chan struct{}, 1), arrived: make(chan struct{}, 1)}
}

// Opened begins or resumes the rescue of an open incident. It takes hold of what is cached before it returns.
func (r *Rescuer) Opened(incident ledger.Incident) {
	j := r.newJob(incident)
	if r.Cache != nil {
		j.cached = r.Cache.Copies(j.saves)
	}
	r.add(j)
	select {
	case r.arrived <- struct{}{}:
	default:
	}
}

func (r *Rescuer) add(j *job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.jobs, func(other *job) bool { return other.first.Same(j.first) }) {
		r.jobs = append(r.jobs, j)
	}
}

func (r *Rescuer) allJobs() []*job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.jobs)
}

// Run rescues until ctx ends. What was cached is on disk when it returns, if the disk has room.
func (r *Rescuer) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	tick := time.NewTicker(pause)
	defer tick.Stop()
	for expiryDue, stopping := true, false; ; {
		incidents := r.Guard.Incidents()
		for _, incident := range incidents {
			// An open one comes through Opened, with the cache.
			if !incident.Open() && !slices.ContainsFunc(r.allJobs(), func(j *job) bool { return j.first.Same(incident) }) {
				r.add(r.newJob(incident))
			}
		}
		for _, j := range r.allJobs() {
			if !j.started {
				j.started = true
				running.Go(func() { j.run(ctx) })
			}
		}
		if stopping {
			return
		}
		if r.dropEnded() || expiryDue {
			expiryDue = !r.expire()
		}
		select {
		case <-tick.C:
		case <-r.arrived:
		case <-ctx.Done():
			stopping = true
		}
	}
}

// dropEnded forgets the jobs whose incidents have expired, and reports whether there were any.
func (r *Rescuer) dropEnded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.jobs)
	r.jobs = slices.DeleteFunc(r.jobs, func(j *job) bool { return j.state() == ended })
	return len(r.jobs) < before
}

// expire reports false if it must be tried again, because some copies have yet to follow their incident to a new name.
func (r *Rescuer) expire() bool {
	kept := r.Guard.Incidents()
	for _, j := range r.allJobs() {
		if i := slices.IndexFunc(kept, j.first.Same); i >= 0 && !kept[i].Opened.Equal(j.storedAs().Opened) {
			return false
		}
	}
	if err := r.Store.Expire(r.Ledger, r.Alone(), kept); err != nil {
		r.Log.Warn("the copies of an expired incident were not removed", "error", err)
	}
	return true
}

// Linger gives the rescues under way a little time before a stop, so that a stopped pawl can export what they find.
func (r *Rescuer) Linger() {
	worthWaiting := func() bool { return slices.ContainsFunc(r.allJobs(), (*job).worthWaiting) }
	if worthWaiting() {
		r.Log.Info("saving lost objects before stopping", "atMost", stopPatience)
	}
	for began := time.Now(); worthWaiting() && time.Since(began) < stopPatience; {
		time.Sleep(glance)
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
