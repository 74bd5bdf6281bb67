package statedir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	runningDir       = "running"
	recordSuffix     = ".json"
	unfinishedSuffix = ".new"
)

// Record says how to reach one running pawl.
type Record struct {
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// Server is the URL that Kubernetes clients use.
	Server string `json:"server"`
	// GRPC and Metrics are addresses to dial, as HOST:PORT.
	GRPC    string `json:"grpc,omitempty"`
	Metrics string `json:"metrics,omitempty"`
	// CA and ServerName verify this pawl's certificate.
	CA         string `json:"ca,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	// Ledger is the name of the ledger's file.
	Ledger string `json:"ledger,omitempty"`
}

// Announce publishes r until withdraw is called or the process ends. The record counts only while this process holds its
// lock, so neither a crash nor a reused process ID or port can make a stale one look alive. Retry must have returned
// before withdraw is called.
func (d *Dir) Announce(r Record) (withdraw func(), err error) {
	data, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	release, stored := func() {}, false
	err = d.storeOrKeep("the record by which commands find pawl", func() error {
		_, whole, err := d.Hold(recordSuffix, data)
		if err == nil {
			release()
			release, stored = whole, true
		}
		return err
	})
	if err == nil && !stored {
		if _, brief, err := d.Hold(r.briefName(), nil); err == nil {
			release = brief
		}
	}
	return func() { release() }, err
}

// Hold writes data to a new private file that lasts until release is called. If the process is killed, a later pawl
// removes the file.
func (d *Dir) Hold(suffix string, data []byte) (path string, release func(), err error) {
	d.sweep()
	name := filepath.Join(d.file(runningDir), rand.Text())
	path = name + suffix
	f, err := createHeld(name+unfinishedSuffix, path, data)
	if err != nil {
		return "", nil, fmt.Errorf("cannot write to the state directory: %w; name a writable one with --state-dir", err)
	}
	return path, func() {
		_ = os.Remove(path)
		_ = f.Close()
	}, nil
}

// createHeld gives the file its name last, so that nobody sees it unlocked or half written.
func createHeld(unfinished, path string, data []byte) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := openLocked(unfinished, os.O_RDWR|os.O_CREATE|os.O_EXCL, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	if len(data) > 0 {
		_, err = f.Write(data)
	}
	if err == nil {
		err = os.Rename(unfinished, path)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(unfinished))
	}
	return f, nil
}

// Running lists the pawls that use this directory now, oldest first.
func (d *Dir) Running() ([]Record, error) {
	paths, err := d.runningFiles()
	if err != nil {
		return nil, err
	}
	var running []Record
	for _, path := range paths {
		if filepath.Ext(path) == briefSuffix && held(path) {
			if r, ok := parseBrief(path); ok {
				running = append(running, r)
			}
		}
		if filepath.Ext(path) != recordSuffix || !held(path) {
			continue
		}
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var r Record
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; restart the pawl that wrote it, or use --server", path, err)
		}
		running = append(running, r)
	}
	slices.SortFunc(running, func(a, b Record) int { return a.Started.Compare(b.Started) })
	return running, nil
}

// sweep removes the files of pawls that were killed.
func (d *Dir) sweep() {
	paths, _ := d.runningFiles()
	for _, path := range paths {
		if !held(path) {
			_ = os.Remove(path)
		}
	}
}

func (d *Dir) runningFiles() ([]string, error) {
	entries, err := os.ReadDir(d.file(runningDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list running pawls: %w", err)
	}
	var paths []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != unfinishedSuffix {
			paths = append(paths, filepath.Join(d.file(runningDir), entry.Name()))
		}
	}
	return paths, nil
}

// held reports whether a process may hold the file at path: in doubt, it does.
func held(path string) bool {
	f, err := openLocked(path, os.O_RDONLY, syscall.LOCK_SH|syscall.LOCK_NB)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	_ = f.Close()
	return false
}
