package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	// MaxIncidents is how many incidents a journal keeps, beside open ones.
	MaxIncidents = 32
	// MaxLosses is how many objects one incident names.
	MaxLosses = 10_000
)

// ErrUnknownIncident reports an id that the journal does not hold.
var ErrUnknownIncident = errors.New("no such incident")

// ErrOpen reports an incident that must be acknowledged first.
var ErrOpen = errors.New("the incident is still open")

// ByResync is who acknowledges an incident that needs no person.
const ByResync = "--on-rollback=resync"

// Journal stores incidents. A domain has one incident in each epoch, and what is known of it only grows, so replicas
// that write in any order end with the same account.
type Journal interface {
	// Incidents lists the incidents by id.
	Incidents(ctx context.Context) ([]Incident, error)
	// Merge durably adds to the incident of the same domain and epoch, and returns the result, whose id may differ.
	Merge(ctx context.Context, incident Incident) (Incident, error)
}

// Incident is the account of one rollback. Its slices are shared: never change them in place.
type Incident struct {
	ID     uint64 `json:"id"`
	Domain string `json:"domain"`
	// Epoch is the one that the incident ends.
	Epoch  uint64    `json:"epoch"`
	Opened time.Time `json:"opened"`
	// LastGood is when a check last passed, or zero if none had since pawl started.
	LastGood time.Time `json:"lastGood,omitzero"`
	Evidence Evidence  `json:"evidence"`
	// HighWater is the highest revision that pawl had seen in the domain.
	HighWater consistency.Revision `json:"highWater"`
	// Survived is the highest revision found intact below every loss, or 0. Storage went back no further.
	Survived consistency.Revision `json:"survived,omitempty"`
	// Bounds date the state that storage went back to. They may contradict each other.
	Bounds []Bound `json:"bounds,omitempty"`
	// Watches were open when a check last passed.
	Watches Watches `json:"watches,omitzero"`
	// Surveyed is set once the inventory has been compared with storage. Until then Lost and Gaps are incomplete.
	Surveyed bool   `json:"surveyed,omitempty"`
	Lost     []Loss `json:"lost,omitempty"`
	// Gaps are sentences that say where the account is partial.
	Gaps []string `json:"gaps,omitempty"`
	// Incomplete are the resources of which Lost may lack objects. AnyResource stands for all of them.
	Incomplete []Resource `json:"incomplete,omitempty"`
	// Sessions had used the domain.
	Sessions []string `json:"sessions,omitempty"`
	// Poisoned lists the upstreams that were found to hold the lost history.
	Poisoned []string `json:"poisoned,omitempty"`
	// Returned is set if storage had the lost history again before the acknowledgement, as after restoring a newer backup.
	Returned bool `json:"returned,omitempty"`
	// Ack is zero while the incident is open.
	Ack Ack `json:"ack,omitzero"`
	// Old are the processes that were shown the lost history.
	Old []OldProcess `json:"old,omitempty"`
	// New names processes that started later, and were given revisions that the lost history had too.
	New []string `json:"new,omitempty"`
	// Released is zero until a person lets old processes delete.
	Released Release `json:"released,omitzero"`
}

// AnyResource stands for every resource of a domain.
var AnyResource = Resource{Name: "*"}

// Evidence is the read that proved a rollback. For a list, Object names the collection and the sightings have no UID.
type Evidence struct {
	Kind     consistency.Evidence `json:"kind"`
	Upstream string               `json:"upstream"`
	Object   Ref                  `json:"object"`
	Recorded consistency.Sighting `json:"recorded,omitzero"`
	Found    consistency.Sighting `json:"found,omitzero"`
}

// Fate is what a rollback did to an object.
type Fate string

// The fates.
const (
	// Vanished objects are gone, though another of the same name may exist.
	Vanished Fate = "vanished"
	// Reverted objects are at an earlier revision.
	Reverted Fate = "reverted"
	// Resurrected objects were deleted and are back.
	Resurrected Fate = "resurrected"
)

// Loss is an object that storage no longer holds as pawl saw it.
type Loss struct {
	Object   Ref                  `json:"object"`
	Fate     Fate                 `json:"fate"`
	Recorded consistency.Sighting `json:"recorded,omitzero"`
	Found    consistency.Sighting `json:"found,omitzero"`
	// Unserved means that the whole resource was not found at that version.
	Unserved bool `json:"unserved,omitempty"`
}

// Ack is an acknowledgement.
type Ack struct {
	Time time.Time `json:"time"`
	By   string    `json:"by"`
	// AllowPoisoned lets poisoned upstreams serve, unprotected, while none is clean.
	AllowPoisoned bool `json:"allowPoisoned,omitempty"`
	// Restart makes old processes give up their leader-election Leases.
	Restart bool `json:"restart,omitempty"`
}

// Open reports whether the incident awaits an acknowledgement.
func (i Incident) Open() bool { return i.Ack.Time.IsZero() }

// Same reports whether two accounts are of one incident.
func (i Incident) Same(other Incident) bool {
	return i.Domain == other.Domain && i.Epoch == other.Epoch
}

// Merged adds another account of the same incident. The id, the evidence and the first acknowledgement stay.
func (i Incident) Merged(other Incident) Incident {
	if i.Open() {
		i.Ack = other.Ack
	}
	i.Ack.AllowPoisoned, i.Ack.Restart = i.Ack.AllowPoisoned || other.Ack.AllowPoisoned, i.Ack.Restart || other.Ack.Restart
	if i.Released.Time.IsZero() {
		i.Released = other.Released
	}
	i.HighWater, i.Survived = max(i.HighWater, other.HighWater), max(i.Survived, other.Survived)
	i.Surveyed, i.Returned = i.Surveyed || other.Surveyed, i.Returned || other.Returned
	i.Lost = union(i.Lost, other.Lost, func(l Loss) Key { return l.Object.Key })
	i.Incomplete = union(i.Incomplete, other.Incomplete, itself)
	i.Bounds, i.Watches = union(i.Bounds, other.Bounds, Bound.key), i.Watches.merged(other.Watches)
	i.Gaps = union(i.Gaps, other.Gaps, itself)
	i.Sessions = union(i.Sessions, other.Sessions, itself)
	i.Poisoned = union(i.Poisoned, other.Poisoned, itself)
	i.Old = combine(i.Old, other.Old, func(p OldProcess) string { return p.Name }, OldProcess.Merged)
	i.New = union(i.New, other.New, itself)
	return i
}

// ReleasedBy returns the incident with a release, unless it has one.
func (i Incident) ReleasedBy(user string) (Incident, error) {
	if i.Open() {
		return i, fmt.Errorf("%w; run \"pawl incidents ack %d\" first", ErrOpen, i.ID)
	}
	return i.Merged(Incident{Released: Release{Time: time.Now().UTC(), By: user}}), nil
}

// union appends to a copy of old what is new in more, up to MaxLosses.
func union[T any, K comparable](old, more []T, key func(T) K) []T {
	if len(more) == 0 {
		return old
	}
	have := make(map[K]bool, len(old))
	for _, item := range old {
		have[key(item)] = true
	}
	all := slices.Clip(old)
	for _, item := range more {
		if !have[key(item)] && len(all) < MaxLosses {
			have[key(item)] = true
			all = append(all, item)
		}
	}
	return all
}

// Find picks an incident by id.
func Find(incidents []Incident, id uint64) (Incident, error) {
	for _, incident := range incidents {
		if incident.ID == id {
			return incident, nil
		}
	}
	return Incident{}, fmt.Errorf("%w: %d; run \"pawl incidents list\"", ErrUnknownIncident, id)
}

// Acknowledge marks an incident in the journal of a pawl that is not running, which starts the new epoch when it next runs.
func Acknowledge(ctx context.Context, journal Journal, id uint64, ack Ack) (Incident, error) {
	incidents, err := journal.Incidents(ctx)
	if err != nil {
		return Incident{}, err
	}
	incident, err := Find(incidents, id)
	if err != nil {
		return Incident{}, err
	}
	incident.Ack = ack
	return journal.Merge(ctx, incident)
}

// Retain sorts incidents by id and splits off the oldest acknowledged ones beyond MaxIncidents.
func Retain(incidents []Incident) (kept, expired []Incident) {
	slices.SortFunc(incidents, func(a, b Incident) int { return cmp.Compare(a.ID, b.ID) })
	for i, incident := range incidents {
		// A domain's last incident tells a new replica the epoch, so a noisy domain must not push it out.
		superseded := slices.ContainsFunc(incidents[i+1:], func(later Incident) bool { return later.Domain == incident.Domain })
		if superseded && !incident.Open() && len(incidents)-len(expired) > MaxIncidents {
			expired = append(expired, incident)
		} else {
			kept = append(kept, incident)
		}
	}
	return kept, expired
}

// Lacks reports whether another account of the incident is further along, at a cost that does not grow with the losses.
func (i Incident) Lacks(other Incident) bool {
	have, offered := i.measures(), other.measures()
	for n := range have {
		if have[n] < offered[n] {
			return true
		}
	}
	return false
}

// measures has a number for each part of an account that grows.
func (i Incident) measures() []int {
	return []int{
		trues(!i.Open()), trues(i.Ack.AllowPoisoned), trues(i.Ack.Restart), trues(!i.Released.Time.IsZero()), trues(i.Surveyed), trues(i.Returned),
		len(i.Lost), len(i.Incomplete), len(i.Poisoned), len(i.Sessions), progress(i.Old), len(i.New),
		len(i.Bounds), len(i.Watches.Whole), len(i.Watches.Partial),
	}
}
