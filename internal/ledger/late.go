package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

// OpenOrWait is Open for a pawl that must start on a full disk. If there is no ledger and no room for one, the File is
// empty, and each write tries to create it. A ledger that exists is always read, since it may hold a fence.
func OpenOrWait(path string) (*File, error) {
	file, err := openWithDirectory(path)
	if _, absent := os.Stat(path); statedir.Full(err) && errors.Is(absent, fs.ErrNotExist) {
		return &File{path: path}, nil
	}
	return file, err
}

func openWithDirectory(path string) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, explain(path, err)
	}
	return Open(path)
}

// database returns nil while the file has yet to be created.
func (f *File) database() *bbolt.DB {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.db
}

// writable returns the database, and creates its file if that is still to do.
func (f *File) writable() (*bbolt.DB, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.db != nil {
		return f.db, nil
	}
	// This pawl has not read what another has stored there, and must not write over it.
	if _, err := os.Stat(f.path); err == nil {
		return nil, fmt.Errorf("another pawl has created the ledger %s since this one started on a full disk; restart this one", f.path)
	}
	created, err := openWithDirectory(f.path)
	if err == nil {
		f.db = created.db
	}
	return f.db, err
}
