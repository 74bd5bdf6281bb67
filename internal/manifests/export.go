package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	concurrentReviews = 8
	// annotationLimit is where "kubectl apply" fails unless it is server-side, since it repeats an object in an annotation.
	annotationLimit = 250 << 10
)

// A Step is a part of an export. kubectl cannot take a CustomResourceDefinition and its objects at once.
type Step uint32

// The steps.
const (
	Whole Step = iota
	// Definitions are the namespaces and the CustomResourceDefinitions.
	Definitions
	// Rest is all else.
	Rest
)

func stepOf(c Copy) Step {
	if resource := c.Resource.String(); resource == namespaces || resource == definitions {
		return Definitions
	}
	return Rest
}

// ExportOptions choose what is exported.
type ExportOptions struct {
	// All includes what a controller makes again from an exported owner, and what was being deleted.
	All  bool
	Step Step
	// MayGet reports whether the caller may see an object. Nil allows everything.
	MayGet func(context.Context, Object) (bool, error)
	// MaxBytes bounds the manifests. Zero is no bound.
	MaxBytes int
}

// A Summary describes an export. Its sentences are for a person, and have no full stop.
type Summary struct {
	// Lacks says what is missing. An export with any is partial.
	Lacks []string
	// Notes say what is left out on purpose, and where pawl could not look.
	Notes []string
	// Definitions names the CustomResourceDefinitions if the export must be applied in steps.
	Definitions []string
	// Large is set if an object needs "kubectl apply --server-side".
	Large bool
}

// Export emits an incident's lost objects as manifests, one at a time, in an order in which they can be applied.
func (s Store) Export(ctx context.Context, incident ledger.Incident, options ExportOptions, emit func(manifest []byte) error) (Summary, error) {
	progress, progressErr := s.Progress(incident)
	set, err := s.Open(incident)
	if err != nil {
		return Summary{}, err
	}
	defer set.Close()
	summary := shortfall(incident, progress, progressErr, set)
	allowed, err := review(ctx, set.Copies, options.MayGet)
	if err != nil {
		return Summary{}, fmt.Errorf("cannot check which objects you may read: %w; try again, or use the owner token", err)
	}
	if denied := len(set.Copies) - len(allowed); denied > 0 {
		summary.lackf("%d of the %d copies are left out because you may not get those objects", denied, len(set.Copies))
	}
	if !options.All {
		allowed = summary.leaveOut(allowed)
	}
	slices.SortStableFunc(allowed, func(a, b *Copy) int { return cmp.Compare(rank(a.Resource.String()), rank(b.Resource.String())) })

	vanished, size := vanishedUIDs(incident, set), 0
	inSteps := slices.ContainsFunc(allowed, func(c *Copy) bool { return stepOf(*c) == Rest })
	for i, c := range allowed {
		if inSteps && c.Resource.String() == definitions {
			summary.Definitions = append(summary.Definitions, c.Name)
		}
		if summary.Large = summary.Large || c.Size() > annotationLimit; options.Step != Whole && options.Step != stepOf(*c) {
			continue
		}
		manifest, err := c.Content()
		if err == nil {
			manifest, err = appliable(*c, manifest, func(uid string) bool { return vanished[uid] })
		}
		if err != nil {
			summary.lackf("the copy of %s cannot be read", c.Key)
			continue
		}
		if size += len(manifest); options.MaxBytes > 0 && size > options.MaxBytes {
			summary.lackf("the last %d copies are left out, since one answer holds %d MiB; use StreamManifests", len(allowed)-i, options.MaxBytes>>20)
			break
		}
		if err := emit(manifest); err != nil {
			return Summary{}, err
		}
	}
	return summary, nil
}

func review(ctx context.Context, copies []Copy, mayGet func(context.Context, Object) (bool, error)) ([]*Copy, error) {
	allowed := make([]*Copy, len(copies))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(concurrentReviews)
	for i := range copies {
		if allowed[i] = &copies[i]; mayGet == nil {
			continue
		}
		reviews.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			may, err := mayGet(ctx, copies[i].Object())
			if !may {
				allowed[i] = nil
			}
			return err
		})
	}
	err := reviews.Wait()
	return slices.DeleteFunc(allowed, func(c *Copy) bool { return c == nil }), err
}

func vanishedUIDs(incident ledger.Incident, set *Set) map[string]bool {
	uids := map[string]bool{}
	for _, loss := range incident.Lost {
		if loss.Fate == ledger.Vanished {
			uids[loss.Recorded.UID] = true
		}
	}
	for _, c := range set.Copies {
		if c.Fate == ledger.Vanished {
			uids[c.UID] = true
		}
	}
	delete(uids, "")
	return uids
}
