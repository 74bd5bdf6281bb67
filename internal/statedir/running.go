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
	"strings"
	"syscall"
	"time"
)

const runningDir = "running"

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
}

// Announce publishes r until withdraw is called or the process ends. The record counts only while this process holds its
// lock, so neither a crash nor a reused process ID or port can make a stale one look alive.
func (d *Dir) Announce(r Record) (withdraw func(), err error) {
	f, path, err := d.publish(r)
	if err != nil {
		return nil, fmt.Errorf("cannot record this pawl in the state directory: %w; name a writable --state-dir", err)
	}
	return func() {
		_ = os.Remove(path)
		_ = f.Close()
	}, nil
}

func (d *Dir) publish(r Record) (*os.File, string, error) {
	if err := os.MkdirAll(d.file(runningDir), 0o700); err != nil {
		return nil, "", err
	}
	d.sweep()
	name := filepath.Join(d.file(runningDir), rand.Text())
	// The record gets its name last, so that nobody sees it unlocked or half written.
	f, err := openLocked(name+".new", os.O_RDWR|os.O_CREATE|os.O_EXCL, syscall.LOCK_EX)
	if err != nil {
		return nil, "", err
	}
	if err = json.NewEncoder(f).Encode(r); err == nil {
		err = os.Rename(f.Name(), name+".json")
	}
	if err != nil {
		return nil, "", errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return f, name + ".json", nil
}

// Running lists the pawls that use this directory now, oldest first.
func (d *Dir) Running() ([]Record, error) {
	paths, err := d.records()
	if err != nil {
		return nil, err
	}
	var running []Record
	for _, path := range paths {
		if !held(path) {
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

// sweep removes the records of pawls that were killed.
func (d *Dir) sweep() {
	paths, _ := d.records()
	for _, path := range paths {
		if !held(path) {
			_ = os.Remove(path)
		}
	}
}

func (d *Dir) records() ([]string, error) {
	entries, err := os.ReadDir(d.file(runningDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list running pawls: %w", err)
	}
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			paths = append(paths, filepath.Join(d.file(runningDir), entry.Name()))
		}
	}
	return paths, nil
}

// held reports whether a process may hold the record at path: in doubt, it does.
func held(path string) bool {
	f, err := openLocked(path, os.O_RDONLY, syscall.LOCK_SH|syscall.LOCK_NB)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	_ = f.Close()
	return false
}
