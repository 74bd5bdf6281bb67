package rescue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// batch is how many objects of a resource are compared after one list. A larger resource is listed again.
	batch = 10_000
	// settle lets a sound watch cache catch up with what a get has shown.
	settle = 250 * time.Millisecond
)

var errWithheld = errors.New("pawl saves Secrets only under --rescue-secrets")

func (a *apiserver) do(ctx context.Context, t task) (more []task, err error) {
	switch {
	case t == task{}:
		if more, err = a.versions(ctx); forbidden(err) {
			more = a.surveyedResources()
		}
		return more, err
	case t.Resource == "":
		return a.resources(ctx, t.GroupVersion())
	case !a.saves(t.GroupResource()):
		return nil, errWithheld
	}
	a.refresh()
	for after, whole := (ledger.Key{}), false; !whole; {
		var listed []candidate
		if listed, whole, err = a.candidates(ctx, t, after); err != nil || len(listed) == 0 {
			return nil, err
		}
		after = listed[len(listed)-1].Key
		lost, err := a.lostAmong(ctx, listed)
		if err == nil && len(lost) > 0 {
			err = a.save(ctx, t, lost)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// A candidate is an object that may be lost.
type candidate struct {
	manifests.Copy
	owners []manifests.Owner
	// read returns the content of one that was cached.
	read func() ([]byte, error)
}

func compareNames(a, b ledger.Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// candidates lists, by name, the first batch after a name of the objects that may be lost and are not yet saved.
func (a *apiserver) candidates(ctx context.Context, resource task, after ledger.Key) (listed []candidate, whole bool, err error) {
	whole = true
	trim := func() {
		slices.SortFunc(listed, func(a, b candidate) int { return compareNames(a.Key, b.Key) })
		whole = whole && len(listed) <= batch
		listed = listed[:min(len(listed), batch)]
	}
	err = a.send.list(ctx, resource, acceptMetadataList, func(_ *wire.ListReader, item wire.Item) (err error) {
		c := candidate{Copy: copyOf(resource, item)}
		if c.Revision <= a.bounds.survived || compareNames(c.Key, after) <= 0 {
			return nil
		}
		if a.writer.Has(c.Copy) {
			a.poisoned, a.held = true, true
		}
		if !a.writer.Wants(c.Copy) {
			return nil
		}
		c.owners, err = c.Describe(item.Raw)
		if listed = append(listed, c); len(listed) >= 2*batch {
			trim()
		}
		return err
	})
	trim()
	return listed, whole, err
}

func copyOf(resource task, item wire.Item) manifests.Copy {
	revision, _ := consistency.ParseRevision(item.ResourceVersion)
	return manifests.Copy{Ref: refOf(resource, item.Namespace, item.Name), Sighting: consistency.Sighting{UID: item.UID, Revision: revision}}
}

func (a *apiserver) lostAmong(ctx context.Context, listed []candidate) (map[ledger.Key]*candidate, error) {
	lost := map[ledger.Key]*candidate{}
	return lost, a.storage.compare(ctx, listed, a.surveyed, func(c *candidate, stored version) (err error) {
		a.link.Keep()
		if c.Fate = a.bounds.fate(version{c.Sighting, c.Generation}, stored, a.poisoned); c.Fate != "" {
			lost[c.Key] = c
			c.LiveOwners, err = a.storage.live(ctx, c.Namespace, c.owners)
		}
		return err
	})
}

// save lists the resource again, with content. An object that was merely changed or deleted between the first list
// and its get is different by now, and so is not taken for lost.
func (a *apiserver) save(ctx context.Context, resource task, lost map[ledger.Key]*candidate) error {
	if !a.poisoned && !sleep(ctx, settle) {
		return ctx.Err()
	}
	err := a.send.list(ctx, resource, acceptWhole, func(list *wire.ListReader, item wire.Item) error {
		again := copyOf(resource, item)
		c := lost[again.Key]
		if c == nil || c.Sighting != again.Sighting {
			return nil
		}
		a.poisoned, a.held = true, true
		content, err := list.Object(item)
		if err != nil {
			return err
		}
		if _, err = c.Describe(content); err != nil {
			return err
		}
		return a.add(c.Copy, content)
	})
	for key, c := range lost {
		if err != nil && a.poisoned && len(a.owed) < batch {
			a.owed[key] = c.Copy
		}
	}
	return err
}
