package rescue

import (
	"context"
	"errors"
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
	// headStart is how long the survey may go first. It spares most gets, by showing how far back storage went.
	headStart = 2 * time.Second
	// surveyLimit is above the longest that a survey takes while storage answers.
	surveyLimit = 150 * time.Second
	// lately is how long after an acknowledgement a rescue that never began is still worth beginning.
	lately = time.Hour
)

// A job is the rescue of one incident.
type job struct {
	*Rescuer
	first   ledger.Incident // as it was when the job was made
	made    time.Time
	covers  guard.Match
	log     *slog.Logger
	started bool // belongs to Rescuer.Run

	// These belong to run.
	cached   []cache.Copy // until they are on disk
	uncount  func()       // set while the cache counts them
	setAside bool
	progress manifests.Progress
	written  manifests.Progress
	// owed are objects that were found lost, and whose content then could not be had or written.
	owed map[ledger.Key]manifests.Copy

	mu      sync.Mutex
	current state
	name    ledger.Incident // what the store knows it by
	// unsorted is set until what was cached has been compared with storage.
	unsorted bool
}

func (r *Rescuer) newJob(incident ledger.Incident) *job {
	incident.Lost, incident.Old = nil, nil
	return &job{
		Rescuer: r, first: incident, name: incident, made: time.Now(), covers: r.Guard.ResourcesOf(incident.Domain),
		log: r.Log.With("incident", incident.ID, "domain", incident.Domain), owed: map[ledger.Key]manifests.Copy{},
	}
}

func (j *job) saves(resource schema.GroupResource) bool {
	return j.covers(resource) && manifests.WorthSaving(resource) && (j.Secrets || resource != secrets)
}

// incident returns the incident as it is now, and whether it is the latest of its domain. It is zero once it has expired.
func (j *job) incident() (incident ledger.Incident, latest bool) {
	all := j.Guard.Incidents()
	if i := slices.IndexFunc(all, j.first.Same); i >= 0 {
		incident = all[i]
	}
	return incident, !slices.ContainsFunc(all, func(other ledger.Incident) bool {
		return other.Domain == j.first.Domain && other.Epoch > j.first.Epoch
	})
}

func (j *job) run(ctx context.Context) {
	due, err := j.resume()
	if err != nil {
		j.log.Error("lost objects cannot be saved", "error", err)
		j.enter(resting)
		return
	}
	// Each further try, once the rescue is over, waits twice as long.
	var revisit time.Time
	for wait := pause; ; {
		incident, latest := j.incident()
		if incident.ID == 0 {
			j.cached = nil
			j.countCached()
			j.enter(ended)
			return
		}
		j.follow(incident)
		if due || time.Now().After(revisit) && (j.isUnsorted() || latest && j.mayFindMore(revisit.IsZero())) {
			if due = !j.try(ctx); !due {
				wait *= 2
				revisit = time.Now().Add(wait)
			}
		}
		if !sleep(ctx, pause) {
			j.stop()
			return
		}
	}
}

// resume reads how far the rescue had come, and reports whether it must go on.
func (j *job) resume() (due bool, err error) {
	j.progress, err = j.Store.Progress(j.first)
	if errors.Is(err, manifests.ErrNewer) {
		return false, err
	}
	incident, latest := j.incident()
	switch {
	case err != nil, len(j.cached) > 0:
		due = true
	case j.progress.Begun():
		due = !j.progress.Over
	default:
		due = incident.Open() || latest && time.Since(incident.Ack.Time) < lately
	}
	if j.written = j.progress; due || !j.progress.Over {
		j.progress.Over, j.progress.Delay, j.progress.Ledger = !due, "", j.Ledger
		_ = j.report() // A pass meets the same error, and reports it.
	}
	if !due {
		j.enter(resting)
	}
	j.setUnsorted(len(j.cached) > 0 || j.Store.HasUnsorted(j.first))
	return due, nil
}

// follow moves the copies if the incident has taken the time at which another replica opened it.
func (j *job) follow(incident ledger.Incident) {
	if from := j.storedAs(); !from.Opened.Equal(incident.Opened) && j.Store.Move(from, incident) == nil {
		j.mu.Lock()
		j.name.Opened = incident.Opened
		j.mu.Unlock()
		j.written = manifests.Progress{}
		_ = j.report() // As in resume.
	}
}

// mayFindMore reports whether an apiserver is poisoned that was not read whole. A pawl that has just started may have
// other rights or flags than the one that read it.
func (j *job) mayFindMore(justStarted bool) bool {
	return slices.ContainsFunc(j.Guard.PoisonedLinks(j.first.Domain), func(link *upstream.Link) bool {
		return !slices.Contains(j.progress.Sources, link.Upstream().URL()) ||
			slices.ContainsFunc(j.progress.Unsaved, func(u manifests.Unsaved) bool { return justStarted || u.Cause == manifests.Failed })
	})
}

// try reports whether the rescue is over.
func (j *job) try(ctx context.Context) bool {
	j.setAsideCached()
	j.countCached()
	defer j.countCached()
	j.awaitSurvey(ctx, headStart)
	before := j.progress
	err := j.pass(ctx)
	if err == nil {
		j.progress.Over, j.progress.Delay, j.progress.Ledger = true, "", j.Ledger
		err = j.report()
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		if errors.Is(err, manifests.ErrDisk) && len(j.cached) > 0 {
			j.setAside = j.Store.DropUnsorted(j.storedAs()) != nil // The room is better spent on what is surely lost.
		}
		j.delay(err.Error())
	default:
		if j.enter(resting); !before.Over || before.Saved != j.progress.Saved {
			j.log.Warn("rescue is over", "saved", j.progress.Saved, "resourcesNotSaved", len(j.progress.Unsaved))
		}
	}
	return err == nil
}

func (j *job) delay(why string) {
	if j.progress.Over && j.written.Over {
		return // A further visit has found nothing to save so far.
	}
	if why != j.progress.Delay {
		j.log.Error("the rescue of lost objects is delayed", "cause", why)
	}
	j.progress.Over, j.progress.Delay = false, why
	_ = j.report() // The store reports a disk that refuses this.
	j.enter(delayed)
}

func (j *job) stop() {
	if len(j.cached) > 0 {
		if _, err := j.writeCached(); err != nil {
			j.log.Error("stopping with cached objects that are not on disk", "cause", err)
		}
	}
}
