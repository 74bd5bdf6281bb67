package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

const (
	// MaxBytes bounds the manifests of one incident.
	MaxBytes = 64 << 20
	// maxFiles is how many incidents' manifests are kept.
	maxFiles = 32
)

type file struct {
	Format  int      `json:"format"`
	Objects []Object `json:"objects"`
}

// An Incident names a file. An incident's id cannot: each ledger of a directory counts from 1.
type Incident struct {
	Domain string
	Opened time.Time
}

func (s Store) path(incident Incident) string {
	return filepath.Join(s.dir, fmt.Sprintf("%s-%.64x.json", incident.Opened.UTC().Format("20060102T150405.000000000"), incident.Domain))
}

// Save adds objects to those of an incident, up to MaxBytes, and removes the oldest incidents' files.
func (s Store) Save(incident Incident, objects []Object) error {
	saved, err := s.Load(incident)
	if err != nil {
		return err
	}
	data, err := json.Marshal(file{Format: 1, Objects: merge(saved, objects)})
	if err == nil {
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err == nil {
		err = statedir.WriteFile(s.path(incident), data)
	}
	if err != nil {
		return fmt.Errorf("cannot save the lost objects: %w", err)
	}
	return s.prune()
}

// merge returns objects in an order in which they can be applied, each once.
func merge(saved, more []Object) []Object {
	all := slices.Concat(saved, more)
	compare := func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	slices.SortStableFunc(all, compare)
	all = slices.CompactFunc(all, func(a, b Object) bool { return compare(a, b) == 0 })
	size := 0
	return slices.DeleteFunc(all, func(o Object) bool {
		size += len(o.Manifest)
		return size > MaxBytes
	})
}

// rank puts first what other objects cannot be created without.
func (o Object) rank() int {
	switch (schema.GroupResource{Group: o.Group, Resource: o.Resource}).String() {
	case "namespaces", "customresourcedefinitions.apiextensions.k8s.io", "priorityclasses.scheduling.k8s.io":
		return 0
	case "serviceaccounts":
		return 1
	default:
		return 2
	}
}

func (s Store) prune() error {
	entries, err := os.ReadDir(s.dir)
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) != ".json" })
	for _, entry := range entries[:max(0, len(entries)-maxFiles)] {
		err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
	}
	return err
}

// Load returns the objects of an incident, in an order in which they can be applied.
func (s Store) Load(incident Incident) ([]Object, error) {
	path := s.path(incident)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the lost objects: %w", err)
	}
	var saved file
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); restore it from a backup, or remove it", path, err)
	}
	if saved.Format != 1 {
		return nil, fmt.Errorf("%s has format %d, and this pawl reads format %d; use a newer pawl", path, saved.Format, 1)
	}
	return saved.Objects, nil
}
