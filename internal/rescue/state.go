package rescue

import (
	"context"
	"reflect"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

type state int

const (
	saving state = iota
	// delayed jobs wait for a disk or an apiserver.
	delayed
	// resting jobs are over, unless an apiserver turns out to hold more.
	resting
	// ended jobs have no incident any more.
	ended
)

// report stores the progress, if it has changed.
func (j *job) report() error {
	if reflect.DeepEqual(j.progress, j.written) {
		return nil
	}
	j.written = manifests.Progress{}
	if err := j.Store.SetProgress(j.storedAs(), j.progress); err != nil {
		return err
	}
	j.written = j.progress
	return nil
}

// surveying reports whether the survey may yet tell more. One that was cut short after the acknowledgement never ends.
func (j *job) surveying() bool {
	incident, _ := j.incident()
	return incident.ID != 0 && !incident.Surveyed && j.first.Open() && time.Since(j.made) < surveyLimit
}

// awaitSurvey waits for the survey until the job has reached an age.
func (j *job) awaitSurvey(ctx context.Context, age time.Duration) {
	for j.surveying() && time.Since(j.made) < age && sleep(ctx, glance) { //nolint:revive // The condition does the work.
	}
}

// worthWaiting reports whether a little more time is likely to complete an export.
func (j *job) worthWaiting() bool {
	current := j.state()
	return current == saving || current == delayed && j.isUnsorted() || current == resting && j.surveying()
}

func (j *job) state() state {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.current
}

func (j *job) enter(next state) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.current = next
}

func (j *job) isUnsorted() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.unsorted
}

func (j *job) setUnsorted(unsorted bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unsorted = unsorted
}

func (j *job) storedAs() ledger.Incident {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.name
}
