package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/checklist"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/process"
)

const (
	// An account checks the cluster for half of the time that its caller allows, up to maxInspection.
	defaultInspection = 15 * time.Second
	maxInspection     = 2 * time.Minute
	// concurrentAccounts bounds the memory and the upstream reads that callers can cause.
	concurrentAccounts = 2
	maxListed          = 5 * ledger.MaxLosses
	// maxDatedCopies is how many of the copies with the lowest revisions are read for their creation times.
	maxDatedCopies = 256
)

// An Inspection reads the present state of an incident's domain. See guard.Inspection.
type Inspection interface {
	Stored(ctx context.Context, ref ledger.Ref, whole bool) (json.RawMessage, error)
	Holdings(ctx context.Context) map[string]string
	Served(ctx context.Context) ([]ledger.Resource, error)
}

// A draft is an account while its facts are gathered.
type draft struct {
	checklist.Facts
	summary *pawlv1.Incident
	copies  *manifests.Set
}

// newDraft reads what the state directory knows. What is damaged there is said, and hides nothing else.
func newDraft(store manifests.Store, incident ledger.Incident, all []ledger.Incident) *draft {
	d := &draft{Facts: checklist.Facts{Incident: incident}, summary: Summarize(incident)[0]}
	for _, other := range all {
		if other.Domain == incident.Domain && other.Epoch > incident.Epoch {
			d.Successor = other.ID
		}
	}
	var err error
	// The progress comes first, so that a rescue that is over has all its copies listed.
	if d.Rescue, err = store.Progress(incident); err != nil {
		d.cannotf("How far the rescue has come: %v.", err)
	}
	if d.copies, err = store.Open(incident); err != nil {
		d.cannotf("The saved copies: %v.", err)
		d.copies = &manifests.Set{}
	}
	var omitted int
	if d.Losses, omitted = checklist.Losses(incident, d.copies.Copies, maxListed); omitted > 0 {
		d.summary.Gaps = append(d.summary.Gaps, fmt.Sprintf("%d more objects are saved and not listed here.", omitted))
	}
	d.Damaged, d.Bounds = d.copies.Damaged, creationBounds(d.copies.Copies)
	return d
}

func (d *draft) cannotf(format string, args ...any) {
	d.Unchecked = append(d.Unchecked, fmt.Sprintf(format, args...))
}

func (d *draft) finish() *pawlv1.Incident {
	_ = d.copies.Close() // They were only read.
	checklist.Complete(d.summary, d.Facts)
	return d.summary
}

func creationBounds(copies []manifests.Copy) (bounds []ledger.Bound) {
	var vanished []*manifests.Copy
	for i := range copies {
		if copies[i].Fate == ledger.Vanished {
			vanished = append(vanished, &copies[i])
		}
	}
	slices.SortFunc(vanished, func(a, b *manifests.Copy) int { return cmp.Compare(a.Revision, b.Revision) })
	for _, c := range vanished[:min(len(vanished), maxDatedCopies)] {
		content, _ := c.Content() // The others will do.
		if bound, ok := checklist.CreationBound(c.Key, content); ok {
			bounds = append(bounds, bound)
		}
	}
	return bounds
}

// StoredAccount gives an incident's account from the state directory of a pawl that is not running.
func StoredAccount(store manifests.Store, incident ledger.Incident, all []ledger.Incident) *pawlv1.Incident {
	d := newDraft(store, incident, all)
	d.Stopped, d.Old = true, storedOld(incident)
	d.cannotf("This pawl is not running, so this is what it last knew. It cannot tell what has been put back, what reverted objects lost, " +
		"which apiservers are still poisoned or which processes have restarted since.")
	return d.finish()
}

// account gives an incident's account as it stands now. Whatever does not answer in time is named, and is no error.
func (s *service) account(ctx context.Context, incident ledger.Incident) *pawlv1.Incident {
	patience := defaultInspection
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(time.Until(deadline)/2, maxInspection)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case s.accounts <- struct{}{}:
		defer func() { <-s.accounts }()
	case <-ctx.Done():
		summary := Summarize(incident)[0]
		summary.Unchecked = []string{"Anything: pawl is busy with other accounts. Try again."}
		return summary
	}

	d, inspection := newDraft(s.manifests, incident, s.incidents.Incidents()), s.backend.Inspect(incident.Domain, callerOf(ctx).token)
	var asking sync.WaitGroup
	var unserved error
	asking.Go(func() { d.Apiservers = inspection.Holdings(ctx) })
	asking.Go(func() { d.Served, unserved = inspection.Served(ctx) })
	asking.Go(func() { d.Old = s.backend.OldProcesses(ctx, incident.ID) })
	d.checkLosses(ctx, inspection, s.mayRead(ctx))
	asking.Wait()
	if unserved != nil {
		d.cannotf("Which other resources there are: %v.", unserved)
	}
	if len(d.Apiservers) == 1 && len(incident.Poisoned) == 1 && d.Apiservers[incident.Poisoned[0]] == checklist.Clean {
		d.cannotf("Whether other apiservers answer at %s. None that pawl's connections reach is poisoned.", incident.Poisoned[0])
	}
	return d.finish()
}

// mayRead returns what says whether the caller may be shown an object's content.
func (s *service) mayRead(ctx context.Context) func(manifests.Object) bool {
	token := callerOf(ctx).token
	isAdmin := sync.OnceValue(func() bool {
		_, err := s.backend.Authorize(ctx, token, adminRight)
		return err == nil
	})
	return func(o manifests.Object) bool {
		if !isAdmin() {
			return false
		}
		allowed, err := s.backend.MayGet(ctx, token, o)
		return allowed && err == nil
	}
}

// storedOld describes the old processes as the ledger has them.
func storedOld(incident ledger.Incident) (described []*pawlv1.OldProcess) {
	limitsDeletes := incident.Released.Time.IsZero() && incident.Ack.By != ledger.ByResync
	for _, old := range incident.Old {
		stale := old.ViewUnknown && !old.Waited ||
			slices.ContainsFunc(old.Watches, func(w ledger.OldWatch) bool { return w.Replaced < w.Count && !w.Dropped })
		// The child of "pawl run" ended with its pawl.
		if !old.Restarted && old.Parent == "" && (limitsDeletes || stale) {
			described = append(described, DescribeOld(process.Old{
				OldProcess: old, Incident: incident.ID, WritesRefused: stale, DeletesRefused: limitsDeletes,
			}))
		}
	}
	return described
}
