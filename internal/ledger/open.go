package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// format is the version of the stored data. Each version has a sample in testdata.
const format = 1

// lockPatience covers a pawl that is just exiting.
const lockPatience = 200 * time.Millisecond

// Why a ledger cannot be opened. In each case the file is left as it was.
var (
	ErrLocked  = errors.New("is in use by another pawl")
	ErrCorrupt = errors.New("is corrupt")
	ErrNewer   = errors.New("was written by a newer pawl")
)

// Open opens the ledger at path, or creates it. The file stays locked until Close.
func Open(path string) (*File, error) {
	err := verify(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
	}
	if err != nil {
		return nil, explain(path, err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockPatience})
	if err != nil {
		return nil, explain(path, err)
	}
	if err := initialize(db); err != nil {
		return nil, errors.Join(explain(path, err), db.Close())
	}
	return &File{path: path, db: db}, nil
}

// create gives a ledger its name only once it is whole, so that an empty or short file is always damage.
func create(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	db, err := bbolt.Open(draft.Name(), 0o600, nil)
	if err == nil {
		err = errors.Join(initialize(db), db.Close())
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link cannot replace the ledger that another pawl has just made. Some file systems have no links.
	if os.Link(draft.Name(), path) != nil {
		if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			err = os.Rename(draft.Name(), path)
		}
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // Some network file systems refuse.
		_ = dir.Close()
	}
	return err
}

func explain(path string, err error) error {
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("the ledger %s %w; stop that pawl, or give this one another --state-dir", path, ErrLocked)
	case errors.Is(err, ErrNewer):
		return fmt.Errorf("the ledger %s %w; run that release, or move the file away to start without its records and incidents", path, err)
	case errors.Is(err, ErrCorrupt):
		return fmt.Errorf("the ledger %s %w; put back a copy, or move the file away to start without its records and incidents", path, err)
	default:
		return fmt.Errorf("cannot open the ledger %s: %w; check the rights and the free space of --state-dir", path, err)
	}
}

// verify reads the whole of an existing file without the right to write to it.
func verify(path string) (err error) {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return fmt.Errorf("%w (the file is empty)", ErrCorrupt)
	}
	// bbolt trusts its pages: damage makes it panic, or read outside its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	var opened *os.File
	defer func() {
		if cause := recover(); cause != nil {
			opened.Close()
			err = fmt.Errorf("%w (%v)", ErrCorrupt, cause)
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{
		ReadOnly: true, PreLoadFreelist: true, Timeout: lockPatience,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			opened, err = os.OpenFile(name, flag, mode)
			return opened, err
		},
	})
	if opened == nil || errors.Is(err, bolterrors.ErrTimeout) {
		return err
	}
	if err == nil {
		defer db.Close()
		err = db.View(func(tx *bbolt.Tx) error { return verifyContent(tx, info.Size()) })
	}
	if err != nil && !errors.Is(err, ErrNewer) {
		return fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	return err
}

func verifyContent(tx *bbolt.Tx, size int64) error {
	if tx.Size() > size {
		return errors.New("the file is cut short")
	}
	if first, _ := tx.Cursor().First(); first == nil {
		return nil // An earlier release was interrupted while it created the file in place.
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errors.New("it is some other database")
	}
	switch version, err := strconv.Atoi(string(meta.Get(formatKey))); {
	case err != nil || version < 1:
		return errors.New("it has no format version")
	case version > format:
		return fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, version, format)
	}
	_, recordsErr := readRecords(tx)
	_, incidentsErr := readAll[Incident](tx, incidentsBucket)
	return errors.Join(recordsErr, incidentsErr)
}

// initialize writes only to a new file, so that an old one opens on a full disk.
func initialize(db *bbolt.DB) error {
	var isNew bool
	err := db.View(func(tx *bbolt.Tx) error {
		isNew = tx.Bucket(metaBucket) == nil
		return nil
	})
	if err != nil || !isNew {
		return err
	}
	return db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, objectsBucket, incidentsBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(formatKey, []byte(strconv.Itoa(format))), put(meta, summaryKey, Summary{}))
	})
}
