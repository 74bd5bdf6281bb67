package manifests

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// MaxCopies bounds an incident's copies, since their names are held in memory.
const MaxCopies = 100_000

// ErrTooMany reports an object past MaxCopies.
var ErrTooMany = fmt.Errorf("pawl saves at most %d objects for one incident", MaxCopies)

// worth orders the copies of one object: the later version, and then the one that lacks no field.
type worth struct {
	revision consistency.Revision
	whole    int8
}

func (c Copy) worth() worth {
	if c.Protobuf || c.at.format1 {
		return worth{c.Revision, 0}
	}
	return worth{c.Revision, 1}
}

func (w worth) compare(other worth) int {
	return cmp.Or(cmp.Compare(w.revision, other.revision), cmp.Compare(w.whole, other.whole))
}

// A Writer appends copies to a file. It is not safe for concurrent use, and after an error it must be closed.
type Writer struct {
	file *os.File
	end  int64
	line bytes.Buffer
	// held is nil if every version is kept.
	held map[ledger.Key]worth
}

// Append opens an incident's copies for more.
func (s Store) Append(incident ledger.Incident) (*Writer, error) {
	set, path := &Set{}, s.file(incident, copiesFile)
	end, err := set.addLog(path)
	if err = errors.Join(err, set.Close()); err != nil {
		return nil, diskError{err}
	}
	w, err := newWriter(path, end)
	if err != nil {
		return nil, err
	}
	set.keepBest()
	w.held = make(map[ledger.Key]worth, len(set.Copies))
	for _, c := range set.Copies {
		w.held[c.Key] = c.worth()
	}
	return w, nil
}

// SetAside starts the file of objects that may be lost and have yet to be compared with storage.
func (s Store) SetAside(incident ledger.Incident) (*Writer, error) {
	return newWriter(s.file(incident, unsortedFile), 0)
}

// HasUnsorted reports whether anything is set aside.
func (s Store) HasUnsorted(incident ledger.Incident) bool {
	_, err := os.Stat(s.file(incident, unsortedFile))
	return err == nil
}

// DropUnsorted removes what was set aside.
func (s Store) DropUnsorted(incident ledger.Incident) error {
	if err := unlessAbsent(os.Remove(s.file(incident, unsortedFile))); err != nil {
		return diskError{err}
	}
	return nil
}

func newWriter(path string, end int64) (*Writer, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, diskError{err}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, diskError{err}
	}
	if err := file.Truncate(end); err != nil {
		return nil, diskError{errors.Join(err, file.Close())}
	}
	return &Writer{file: file, end: end}, nil
}

// Wants reports whether a copy would be better than the one that is saved.
func (w *Writer) Wants(c Copy) bool {
	held, ok := w.held[c.Key]
	return !ok || c.worth().compare(held) > 0
}

// Has reports whether this very version is saved.
func (w *Writer) Has(c Copy) bool { return w.held[c.Key].revision == c.Revision }

// Add appends an object's JSON, unless as good a copy is saved. Once it returns, the copy outlives the process.
func (w *Writer) Add(c Copy, content []byte) error {
	if !w.Wants(c) {
		return nil
	}
	if _, ok := w.held[c.Key]; !ok && len(w.held) >= MaxCopies {
		return ErrTooMany
	}
	w.line.Reset()
	if err := appendLine(&w.line, c, content); err != nil {
		return err
	}
	if _, err := w.file.WriteAt(w.line.Bytes(), w.end); err != nil {
		_ = w.file.Truncate(w.end) // Half a line is ignored, and would only take room.
		return diskError{err}
	}
	if w.end += int64(w.line.Len()); w.held != nil {
		w.held[c.Key] = c.worth()
	}
	return nil
}

// Len counts the objects that are saved.
func (w *Writer) Len() int { return len(w.held) }

// Size is the length of the file.
func (w *Writer) Size() int64 { return w.end }

// Sync makes the copies outlive the machine.
func (w *Writer) Sync() error {
	if err := w.file.Sync(); err != nil {
		return diskError{err}
	}
	return nil
}

// Close syncs and closes the file.
func (w *Writer) Close() error {
	defer w.file.Close()
	return w.Sync()
}
