package ledger

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/bbolt"
)

var (
	metaBucket      = []byte("meta")
	objectsBucket   = []byte("objects")
	incidentsBucket = []byte("incidents")

	formatKey  = []byte("format")
	summaryKey = []byte("summary")
)

// File is a ledger in a bbolt file. Every write is on disk when it returns. It is safe for concurrent use.
type File struct {
	path string

	mu sync.Mutex
	db *bbolt.DB // nil until a full disk has room for the file
}

// Path is where the file is.
func (f *File) Path() string { return f.path }

// Close unlocks the file.
func (f *File) Close() error {
	if db := f.database(); db != nil {
		return db.Close()
	}
	return nil
}

// Load reads the records.
func (f *File) Load() (records Records, err error) {
	err = f.view(func(tx *bbolt.Tx) (err error) {
		records, err = readRecords(tx)
		return err
	})
	return records, err
}

// Save applies a batch.
func (f *File) Save(batch Batch) error {
	return f.update(func(tx *bbolt.Tx) error {
		if batch.Replace {
			if err := tx.DeleteBucket(objectsBucket); err != nil {
				return err
			}
		}
		objects, err := tx.CreateBucketIfNotExists(objectsBucket)
		if err != nil {
			return err
		}
		for _, key := range batch.Forget {
			if err := objects.Delete(objectKey(key)); err != nil {
				return err
			}
		}
		if err := putObjects(objects, batch.Objects); err != nil {
			return err
		}
		return put(tx.Bucket(metaBucket), summaryKey, batch.Summary)
	})
}

// putObjects inserts in key order: bbolt splits pages only on commit, so any other order takes quadratic time.
func putObjects(bucket *bbolt.Bucket, objects []Object) error {
	type keyed struct {
		key    []byte
		object *Object
	}
	sorted := make([]keyed, len(objects))
	for i := range objects {
		sorted[i] = keyed{objectKey(objects[i].Key), &objects[i]}
	}
	slices.SortFunc(sorted, func(a, b keyed) int { return bytes.Compare(a.key, b.key) })
	for _, item := range sorted {
		if err := put(bucket, item.key, item.object); err != nil {
			return err
		}
	}
	return nil
}

// Incidents implements Journal.
func (f *File) Incidents(context.Context) (incidents []Incident, err error) {
	err = f.view(func(tx *bbolt.Tx) (err error) {
		incidents, err = readAll[Incident](tx, incidentsBucket)
		return err
	})
	incidents, _ = Retain(incidents)
	return incidents, err
}

// Merge implements Journal. It keeps the id that it is given, so that a file can mirror a shared journal.
func (f *File) Merge(_ context.Context, incident Incident) (Incident, error) {
	err := f.update(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(incidentsBucket)
		sealed := bucket.Get(incidentKey(incident))
		if sealed != nil {
			stored, err := unseal[Incident](sealed)
			if err != nil {
				return err
			}
			stored.ID = incident.ID
			incident = stored.Merged(incident)
		}
		if err := put(bucket, incidentKey(incident), incident); err != nil || sealed != nil {
			return err
		}
		return expire(tx)
	})
	return incident, err
}

func expire(tx *bbolt.Tx) error {
	incidents, err := readAll[Incident](tx, incidentsBucket)
	if err != nil {
		return err
	}
	_, expired := Retain(incidents)
	for _, incident := range expired {
		if err := tx.Bucket(incidentsBucket).Delete(incidentKey(incident)); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) view(read func(*bbolt.Tx) error) error {
	if db := f.database(); db != nil {
		return db.View(read)
	}
	return nil
}

func (f *File) update(change func(*bbolt.Tx) error) error {
	db, err := f.writable()
	if err != nil {
		return err
	}
	if err := db.Update(change); err != nil {
		return fmt.Errorf("cannot write the ledger %s: %w", f.Path(), err)
	}
	return nil
}

func objectKey(k Key) []byte { return []byte(k.Resource.String() + "/" + k.Namespace + "/" + k.Name) }

func incidentKey(i Incident) []byte { return fmt.Appendf(nil, "%s/%d", i.Domain, i.Epoch) }

func put[T any](bucket *bbolt.Bucket, key []byte, value T) error {
	sealed, err := seal(value)
	if err != nil {
		return err
	}
	return bucket.Put(key, sealed)
}

func readRecords(tx *bbolt.Tx) (records Records, err error) {
	if records.Summary, err = unseal[Summary](tx.Bucket(metaBucket).Get(summaryKey)); err != nil {
		return records, err
	}
	records.Objects, err = readAll[Object](tx, objectsBucket)
	return records, err
}

func readAll[T any](tx *bbolt.Tx, name []byte) (values []T, err error) {
	bucket := tx.Bucket(name)
	if bucket == nil {
		return nil, fmt.Errorf("it has no %s", name)
	}
	err = bucket.ForEach(func(_, sealed []byte) error {
		value, err := unseal[T](sealed)
		values = append(values, value)
		return err
	})
	return values, err
}
