package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

// Progress is how far the rescue of an incident has come. The zero value is one that has not begun.
type Progress struct {
	// Over is set once pawl has saved all that it can. The apiservers may then be restarted, after any command in
	// Unsaved that matters has been run.
	Over bool `json:"over,omitempty"`
	// Saved counts the objects on disk.
	Saved int `json:"saved,omitempty"`
	// Delay says what holds the rescue up, such as a full disk.
	Delay string `json:"delay,omitempty"`
	// Unsaved lists the resources that pawl may not or could not save, by name.
	Unsaved []Unsaved `json:"unsaved,omitempty"`
	// Sources are the upstreams that were found to hold lost objects. With none, every copy is from pawl's cache.
	Sources []string `json:"sources,omitempty"`
	// Ledger names the file that holds the incident.
	Ledger string `json:"ledger,omitempty"`
}

// A Cause is why a resource was not saved.
type Cause string

// The causes.
const (
	// Withheld resources are Secrets, without --rescue-secrets.
	Withheld Cause = "withheld"
	// Forbidden resources are those that pawl's own credential may not list and get.
	Forbidden Cause = "forbidden"
	// Failed resources are those that pawl set out to save, and could not save whole.
	Failed Cause = "failed"
)

// Unsaved is a resource of which lost objects may have no copy.
type Unsaved struct {
	// Resource has no Name if pawl could not learn a group's resources, and is zero if not even the groups.
	Resource ledger.Resource `json:"in"`
	Cause    Cause           `json:"cause"`
	// Reason is for a person, without a full stop.
	Reason string `json:"reason"`
	// Command is a shell command that reads the resource from the watch cache of Server. It is of use only while
	// that apiserver is poisoned. Both are empty if no apiserver can help.
	Command string `json:"command,omitempty"`
	Server  string `json:"server,omitempty"`
}

// Subject names what was not saved.
func (u Unsaved) Subject() string {
	switch {
	case u.Resource.Name != "":
		return u.Resource.String()
	case u.Resource.Group != "":
		return "the API group " + u.Resource.Group
	default:
		return "any resource"
	}
}

type storedProgress struct {
	Format int `json:"format"`
	Progress
}

// unwritten holds, by path, each Progress that the disk refused. A full disk could not otherwise be reported by a
// Store other than the one that met it.
var unwritten sync.Map

// Progress reads how far an incident's rescue has come. It is cheap enough for every scrape of the metrics.
func (s Store) Progress(incident ledger.Incident) (Progress, error) {
	progress, err := readProgress(s.file(incident, progressFile))
	if err != nil {
		return progress, err
	}
	count, exists, err := countFormat1(s.format1File(incident))
	progress.Over, progress.Saved = progress.Over || exists && !progress.Begun(), max(progress.Saved, count)
	return progress, err
}

// Begun reports whether the progress was written by a rescue, and not made up for a file of format 1.
func (p Progress) Begun() bool { return p.Ledger != "" }

// ErrNewer reports a format that only a later release knows.
var ErrNewer = errors.New("use a newer pawl")

func newer(path string, found int) error {
	return fmt.Errorf("%s has format %d, and this pawl reads up to format %d; %w", path, found, format, ErrNewer)
}

func readProgress(path string) (Progress, error) {
	held, _ := unwritten.Load(path)
	if progress, ok := held.(Progress); ok {
		return progress, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Progress{}, unlessAbsent(err)
	}
	var stored storedProgress
	if err = json.Unmarshal(data, &stored); stored.Format > format {
		return Progress{}, newer(path, stored.Format)
	} else if err != nil || stored.Format != format {
		return Progress{}, fmt.Errorf("%s is damaged; pawl writes it anew when it next starts", path)
	}
	return stored.Progress, nil
}

// SetProgress stores an incident's progress. If the disk refuses it, this process still reports it, as not over.
func (s Store) SetProgress(incident ledger.Incident, progress Progress) error {
	path := s.file(incident, progressFile)
	data, err := json.Marshal(storedProgress{Format: format, Progress: progress})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err == nil {
		err = statedir.WriteFile(path, data)
	}
	if err != nil {
		err = diskError{err}
		progress.Over, progress.Delay = false, err.Error()
		unwritten.Store(path, progress)
		return err
	}
	unwritten.Delete(path)
	return nil
}

// ErrDisk matches every failure to write.
var ErrDisk = errors.New("cannot write to the state directory")

type diskError struct{ cause error }

func (e diskError) Error() string {
	cause := e.cause
	if inPath, ok := errors.AsType[*os.PathError](cause); ok {
		cause = inPath.Err // The path is a temporary file's, and would make each failure look new.
	}
	return fmt.Sprintf("%s (%s); make room on its disk, and leave the apiservers running", ErrDisk, cause)
}

func (e diskError) Unwrap() []error { return []error{ErrDisk, e.cause} }
