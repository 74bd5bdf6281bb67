package ledger

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"

	"github.com/pawl-proxy/pawl/consistency"
)

var writeSample = flag.Bool("write-sample", false, "write the sample of a new format version to testdata")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func open(t *testing.T, path string) *File {
	t.Helper()
	file, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "ledger.db") }

func deployment(name string, revision consistency.Revision, state State) Object {
	key := Key{Resource: Resource{Group: "apps", Name: "deployments"}, Namespace: "shop", Name: name}
	return Object{Ref: Ref{key, "v1"}, Sighting: consistency.Sighting{UID: "uid-" + name, Revision: revision}, State: state}
}

// sample is what testdata/format-1.db holds. It sets every field that the format began with.
func sample() (Records, Incident) {
	cart, noon := deployment("cart", 48211, Live), time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	found := consistency.Sighting{UID: cart.UID, Revision: 39000}
	lease := Key{Resource: Resource{Group: "coordination.k8s.io", Name: "leases"}, Namespace: "pawl", Name: "pawl-0"}
	return Records{
			Summary: Summary{
				Domains:    map[string]Domain{CoreDomain: {Epoch: 1, Boundary: 900}, "metrics.k8s.io": {Backend: "service kube-system/metrics"}},
				HighWaters: []HighWater{{Ref{Key{Resource: cart.Resource, Namespace: "shop"}, "v1"}, 48211}},
				Cluster:    consistency.Sighting{UID: "uid-kube-system", Revision: 8},
				Heartbeat:  Object{Ref: Ref{lease, "v1"}, Sighting: consistency.Sighting{UID: "uid-lease", Revision: 48210}},
			},
			Objects: []Object{cart, deployment("mail", 47000, Deleted), deployment("old", 46000, Deleting), deployment("web", 45000, Missing)},
		}, Incident{
			ID: 3, Domain: CoreDomain, Epoch: 1, Opened: noon, LastGood: noon.Add(-time.Minute),
			Evidence:  Evidence{consistency.ObjectWentBack, "https://a.example", cart.Ref, cart.Sighting, found},
			HighWater: 48211, Survived: 40007, Surveyed: true,
			Lost: []Loss{{cart.Ref, Reverted, cart.Sighting, found, false}, {Object: deployment("web", 0, Live).Ref, Fate: Vanished, Unserved: true}},
			Gaps: []string{"A gap."}, Sessions: []string{"operator"}, Poisoned: []string{"https://b.example"},
			Ack: Ack{Time: noon.Add(time.Hour), By: "owner", AllowPoisoned: true},
		}
}

func writeSampleTo(t *testing.T, path string) []byte {
	t.Helper()
	records, incident := sample()
	file := open(t, path)
	must(t, file.Save(Batch{Records: records}))
	_, err := file.Merge(t.Context(), incident)
	must(t, errors.Join(err, file.Close()))
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func TestTheSampleOfEveryFormatOpens(t *testing.T) {
	if *writeSample {
		writeSampleTo(t, fmt.Sprintf("testdata/format-%d.db", format))
	}
	for version := 1; version <= format; version++ {
		content, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.db", version))
		must(t, err)
		path := newPath(t)
		must(t, os.WriteFile(path, content, 0o600))
		file := open(t, path)
		records, err := file.Load()
		must(t, err)
		incidents, err := file.Incidents(t.Context())
		must(t, err)
		wantRecords, wantIncident := sample()
		equal(t, wantRecords, records)
		equal(t, []Incident{wantIncident}, incidents)
	}
}

func TestBatchesAddForgetAndReplace(t *testing.T) {
	file := open(t, newPath(t))
	a, b, c := deployment("a", 1, Live), deployment("b", 2, Live), deployment("c", 3, Live)
	for _, step := range []struct {
		batch Batch
		want  []Object
	}{
		{Batch{Records: Records{Objects: []Object{b, a}}}, []Object{a, b}},
		{Batch{Records: Records{Objects: []Object{c}}, Forget: []Key{a.Key}}, []Object{b, c}},
		{Batch{Records: Records{Objects: []Object{a}}, Replace: true}, []Object{a}},
	} {
		must(t, file.Save(step.batch))
		records, err := file.Load()
		must(t, err)
		equal(t, step.want, records.Objects)
	}
}

func TestALockedLedgerIsRefused(t *testing.T) {
	path := newPath(t)
	open(t, path)
	if _, err := Open(path); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "--state-dir") {
		t.Errorf("the second Open gave %v", err)
	}
}

func TestABadLedgerIsRefusedAndLeftAlone(t *testing.T) {
	good := writeSampleTo(t, newPath(t))
	edited := func(edit func(*bbolt.Tx) error) []byte {
		path := newPath(t)
		must(t, os.WriteFile(path, good, 0o600))
		db, err := bbolt.Open(path, 0o600, nil)
		must(t, err)
		must(t, errors.Join(db.Update(edit), db.Close()))
		content, err := os.ReadFile(path)
		must(t, err)
		return content
	}
	metaPages := 2 * os.Getpagesize()
	for name, c := range map[string]struct {
		content []byte
		want    error
	}{
		"empty":           {nil, ErrCorrupt},
		"text":            {[]byte("not a database\n"), ErrCorrupt},
		"zeros":           {make([]byte, len(good)), ErrCorrupt},
		"cut short":       {good[:metaPages+100], ErrCorrupt},
		"scrambled pages": {append(bytes.Clone(good[:metaPages]), bytes.Repeat([]byte{0xA5}, len(good)-metaPages)...), ErrCorrupt},
		"a changed digit": {bytes.ReplaceAll(good, []byte("47000"), []byte("97000")), ErrCorrupt},
		"another's":       {edited(func(tx *bbolt.Tx) error { return tx.DeleteBucket(metaBucket) }), ErrCorrupt},
		"newer":           {edited(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("99")) }), ErrNewer},
	} {
		path := newPath(t)
		must(t, os.WriteFile(path, c.content, 0o600))
		if _, err := Open(path); !errors.Is(err, c.want) || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "move the file away") {
			t.Errorf("%s: Open gave %v, want an error that it %v", name, err, c.want)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, c.content) {
			t.Errorf("%s: the file was changed", name)
		}
	}
}

func TestAnInterruptedCreationLeavesNothingInTheWay(t *testing.T) {
	path := newPath(t)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(path), ".ledger.db.123"), nil, 0o600))
	must(t, open(t, path).Save(Batch{}))

	// Earlier releases created the file in place, and its buckets afterwards.
	path = newPath(t)
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Close())
	must(t, open(t, path).Save(Batch{}))
}

func TestOfThoseWhoCreateALedgerAtOnceOneHoldsIt(t *testing.T) {
	path := newPath(t)
	var holders atomic.Int32
	var opening sync.WaitGroup
	for range 8 {
		opening.Go(func() {
			if file, err := Open(path); err == nil {
				holders.Add(1)
				t.Cleanup(func() { must(t, file.Close()) })
			} else if !errors.Is(err, ErrLocked) {
				t.Error(err)
			}
		})
	}
	opening.Wait()
	left, err := os.ReadDir(filepath.Dir(path))
	if must(t, err); holders.Load() != 1 || len(left) != 1 {
		t.Errorf("%d hold the ledger, and its directory has %v", holders.Load(), left)
	}
}

func TestAFullDiskLosesNothingThatWasStored(t *testing.T) {
	path := newPath(t)
	file, size := open(t, path), 0
	must(t, file.Save(Batch{Records: Records{Objects: []Object{deployment("kept", 1, Live)}}}))
	var large Batch
	for i := range 5000 {
		large.Objects = append(large.Objects, deployment(fmt.Sprint(i), 2, Live))
	}
	if info, err := os.Stat(path); err == nil {
		size = int(info.Size())
	}
	file.db.MaxSize = size
	if err := file.Save(large); err == nil || !strings.Contains(err.Error(), path) {
		t.Fatalf("a save beyond the disk gave %v", err)
	}
	records, err := file.Load()
	must(t, err)
	equal(t, []Object{deployment("kept", 1, Live)}, records.Objects)
	file.db.MaxSize = 0
	must(t, file.Save(large))
}
