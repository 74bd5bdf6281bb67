package rules

import (
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// beatBreak is the pause that starts a new series of heartbeats, and maxBeats how many series are kept.
	beatBreak = 3 * Interval
	maxBeats  = 32
)

// A Beat is one attempt to write the heartbeat.
type Beat struct {
	// Last is what the write must replace. It is zero before the first.
	Last       consistency.Sighting
	Domain     string
	generation uint64
}

// beating returns the domain that the heartbeat speaks for.
func (m *Machine) beating() *domain { return m.home(m.Heartbeat.Resource) }

// StartBeat returns the next attempt. Behind a fence there is none: the object as the rollback left it shows poison.
func (m *Machine) StartBeat() (beat Beat, due bool) {
	return Beat{m.heartbeat.Sighting, m.beating().Name, m.gates.Generation}, m.beating().State != Fenced
}

func (m *Machine) stands(beat Beat) bool {
	return m.beating().State != Fenced && m.beating().Since <= beat.generation
}

// MayReclaim reports whether a heartbeat that is not as pawl left it may be written over, after a check has had its look.
func (m *Machine) MayReclaim(beat Beat, found consistency.Sighting) bool {
	may := m.stands(beat) && consistency.JudgeGet(beat.Last, found) == ""
	if may && !found.Exists() {
		m.heartbeat = ledger.Object{}
	}
	return may
}

// EndBeat records a write with its renewTime.
func (m *Machine) EndBeat(beat Beat, written consistency.Sighting, renewed time.Time) {
	if !m.stands(beat) {
		return
	}
	if written.UID != beat.Last.UID {
		m.beating().Beats = nil
	}
	m.heartbeat, m.beating().Beats = ledger.Object{Ref: m.Heartbeat, Sighting: written}, withBeat(m.beating().Beats, renewed, m.now.UTC())
	m.beating().Traffic.Show(written.Revision)
}

// withBeat returns the series with one more write.
func withBeat(series []ledger.Beats, renewed, acknowledged time.Time) []ledger.Beats {
	series = slices.Clone(series)
	if n := len(series) - 1; n >= 0 && renewed.After(series[n].Last) && acknowledged.Sub(series[n].Last) <= beatBreak {
		series[n].Last, series[n].Longest = renewed, max(series[n].Longest, acknowledged.Sub(series[n].Last))
		return series
	}
	series = append(series, ledger.Beats{First: renewed, Last: renewed, Longest: acknowledged.Sub(renewed)})
	return series[max(0, len(series)-maxBeats):]
}

// NextBeat returns a time by which the write after the one of that renewTime was in storage, if there was one.
func NextBeat(series []ledger.Beats, renewed time.Time) (time.Time, bool) {
	for _, beats := range series {
		switch {
		case renewed.Before(beats.First):
			return beats.First.Add(beats.Longest), true
		case renewed.Before(beats.Last):
			return renewed.Add(beats.Longest), true
		}
	}
	return time.Time{}, false
}
