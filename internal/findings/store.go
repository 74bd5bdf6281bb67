package findings

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

const (
	currentFormat = 1
	hourLayout    = "2006-01-02T15"
	damagedMark   = ".damaged-"

	// kept and maxBytes bound what one pawl stores. The oldest hours go first.
	kept     = 30 * 24 * time.Hour
	maxBytes = 16 << 20
)

// A Store is one pawl's report in a state directory. Format 1 is report/LEDGER/HOUR.json, named for the pawl's ledger
// and the hour in UTC. Each holds {"format": 1, "report": …}, with a pawl.v1.Report in protobuf's JSON.
type Store struct{ dir string }

// Beside returns the store of the pawl that has a ledger.
func Beside(ledger string) Store {
	return Store{filepath.Join(filepath.Dir(ledger), "report", strings.TrimSuffix(filepath.Base(ledger), ".db"))}
}

type stored struct {
	Format int             `json:"format"`
	Report json.RawMessage `json:"report"`
}

// A file is one of a store's, which may have been set aside.
type file struct {
	fs.DirEntry
	path  string
	start time.Time
}

// files returns the oldest first.
func (s Store) files() (files []file, err error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry.Name(), ".")
		if start, err := time.Parse(hourLayout, name); err == nil {
			files = append(files, file{entry, filepath.Join(s.dir, entry.Name()), start})
		}
	}
	return files, err
}

// Read returns the report from a moment on. What cannot be read is named in its warnings.
func (s Store) Read(since time.Time) *pawlv1.Report {
	report := &pawlv1.Report{}
	files, err := s.files()
	if err != nil {
		report.Warnings = append(report.Warnings, err.Error())
	}
	for _, f := range files {
		switch end := f.start.Add(time.Hour); {
		case end.Before(since), time.Since(end) > kept:
		case strings.Contains(f.Name(), damagedMark):
			report.Warnings = append(report.Warnings, setAside{path: f.path}.Error())
		default:
			if one, err := load(f.path); err != nil {
				report.Warnings = append(report.Warnings, err.Error())
			} else {
				Merge(report, dropBefore(one, since))
			}
		}
	}
	return report
}

// setAside says where a damaged file is now.
type setAside struct{ path string } //nolint:errname // It is a state first.

func (e setAside) Error() string {
	return fmt.Sprintf("a file of the report was damaged, and is set aside as %s; that hour is incomplete", e.path)
}

// load sets aside a file that it cannot understand.
func load(path string) (*pawlv1.Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var content stored
	report := &pawlv1.Report{}
	switch err := json.Unmarshal(data, &content); {
	case err == nil && content.Format > currentFormat:
		return nil, fmt.Errorf("%s has format %d and this pawl reads up to %d; upgrade pawl", path, content.Format, currentFormat)
	case err == nil && content.Format == currentFormat && (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(content.Report, report) == nil:
		return report, nil
	}
	aside := setAside{fmt.Sprint(path, damagedMark, time.Now().UnixNano())}
	if err := os.Rename(path, aside.path); err != nil {
		return nil, fmt.Errorf("%s is damaged, and cannot be set aside: %w", path, err)
	}
	return nil, aside
}

// add adds one hour's report to what is stored of that hour.
func (s Store) add(report *pawlv1.Report, log *slog.Logger) error {
	start := report.GetSince().AsTime()
	path, h := filepath.Join(s.dir, start.Format(hourLayout)+".json"), newHour(start)
	switch earlier, err := load(path); {
	case err == nil:
		for _, user := range earlier.GetUsers() {
			h.rows += mergeUser(h.report, user)
		}
	case errors.As(err, new(setAside)):
		log.Warn(err.Error())
	case errors.Is(err, fs.ErrNotExist):
		s.prune()
	default:
		return err
	}
	h.addAll(report)
	content, err := protojson.Marshal(h.report)
	if err == nil {
		content, err = json.Marshal(stored{Format: currentFormat, Report: content})
	}
	if err == nil {
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err != nil {
		return err
	}
	return statedir.WriteFile(path, content)
}

// prune deletes the oldest hours, also of pawls that have not run since. What it cannot delete is only kept for longer.
func (s Store) prune() {
	stores, _ := os.ReadDir(filepath.Dir(s.dir))
	for _, entry := range stores {
		files, _ := Store{filepath.Join(filepath.Dir(s.dir), entry.Name())}.files()
		var bytes int64
		for _, f := range slices.Backward(files) {
			if info, err := f.Info(); err == nil {
				bytes += info.Size()
			}
			if bytes > maxBytes || time.Since(f.start) > kept+time.Hour {
				_ = os.Remove(f.path)
			}
		}
	}
}
