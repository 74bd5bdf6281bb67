// Package manifests stores the copies of the objects that a rollback lost, and turns them into manifests that can be
// applied. Everything is read from the state directory alone, so it outlives the pawl that wrote it.
//
//	manifests/OPENED-DOMAIN/progress.json  how far the rescue has come
//	manifests/OPENED-DOMAIN/copies         the lost objects, one on each line, appended as they are found
//	manifests/OPENED-DOMAIN/unsorted       the cache, until it has been compared with storage
//	manifests/OPENED-DOMAIN.json           format 1, which is only read
package manifests

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	format = 2

	progressFile = "progress.json"
	copiesFile   = "copies"
	unsortedFile = "unsorted"
	format1Ext   = ".json"
)

// A Store is the copies in a state directory.
type Store struct{ dir string }

// In returns the store of a state directory.
func In(stateDir string) Store { return Store{dir: filepath.Join(stateDir, "manifests")} }

// nameOf does not use the id, since each ledger of a directory counts from 1.
func nameOf(incident ledger.Incident) string {
	domain := incident.Domain[:min(len(incident.Domain), 64)]
	return incident.Opened.UTC().Format("20060102T150405.000000000-") + hex.EncodeToString([]byte(domain))
}

func (s Store) file(incident ledger.Incident, name string) string {
	return filepath.Join(s.dir, nameOf(incident), name)
}

func (s Store) format1File(incident ledger.Incident) string {
	return filepath.Join(s.dir, nameOf(incident)+format1Ext)
}

// Move follows an incident that has taken another replica's time. No Writer of it may be open.
func (s Store) Move(from, to ledger.Incident) error {
	if nameOf(from) == nameOf(to) {
		return nil
	}
	if err := unlessAbsent(os.Rename(s.file(from, ""), s.file(to, ""))); err != nil {
		return err
	}
	unwritten.Delete(s.file(from, progressFile))
	return nil
}

// Expire removes the copies of the incidents that a ledger has let go, given those that it keeps. Format 1 does not say
// which ledger it belongs to, so it goes only if the ledger is alone in its directory.
func (s Store) Expire(ledgerName string, alone bool, kept []ledger.Incident) error {
	if len(kept) < ledger.MaxIncidents {
		return nil // None has expired. Copies without an incident are those of a ledger that was moved aside.
	}
	entries, err := os.ReadDir(s.dir)
	err = unlessAbsent(err)
	for _, entry := range entries {
		name, old := strings.CutSuffix(entry.Name(), format1Ext)
		if slices.ContainsFunc(kept, func(incident ledger.Incident) bool { return nameOf(incident) == name }) {
			continue
		}
		path := filepath.Join(s.dir, entry.Name())
		if progress, _ := readProgress(filepath.Join(path, progressFile)); progress.Ledger == ledgerName || alone && (old || entry.IsDir()) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

// Room returns how many bytes the disk has free.
func (s Store) Room() (int64, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(filepath.Dir(s.dir), &disk); err != nil {
		return 0, fmt.Errorf("cannot tell the free space of %s: %w", filepath.Dir(s.dir), err)
	}
	return int64(disk.Bavail) * int64(disk.Bsize), nil //nolint:unconvert // The types differ between systems.
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}
