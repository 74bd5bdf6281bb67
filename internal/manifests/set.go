package manifests

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// maxLine is above any object, even in base64.
	maxLine = 2 * wire.MaxObjectSize
	// maxDamage is how many damaged places a Set names.
	maxDamage = 1000
)

// A Set is an incident's copies at one moment. It holds no content in memory, and must be closed.
type Set struct {
	// Copies are ordered by key, one for each object.
	Copies []Copy
	// Damaged lists what cannot be read.
	Damaged []Damage

	files []*os.File
	from  consistency.Revision // earlier copies are passed over
}

// Damage is a part of a file that cannot be read.
type Damage struct {
	// Key is zero if not even the name is left.
	Key ledger.Key
	// Where names the file, and the line if it is known.
	Where string

	revision consistency.Revision
}

func (d Damage) String() string {
	if d.Key.Name == "" {
		return d.Where + " is damaged"
	}
	return fmt.Sprintf("the copy of %s is damaged (%s)", d.Key, d.Where)
}

// Open reads and checks an incident's copies. Damage is no error, and nor is having no copies.
func (s Store) Open(incident ledger.Incident) (*Set, error) {
	// Progress comes first, since it is written after the copies that it counts.
	progress, err := readProgress(s.file(incident, progressFile))
	if errors.Is(err, ErrNewer) {
		return nil, err
	}
	set, path := &Set{}, s.file(incident, copiesFile)
	_, err = set.addLog(path)
	if err = errors.Join(err, set.addFormat1(s.format1File(incident), incident)); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot read the lost objects: %w", err), set.Close())
	}
	set.keepBest()
	if missing := progress.Saved - len(set.Copies) - len(set.Damaged); missing > 0 {
		set.Damaged = append(set.Damaged, Damage{Where: fmt.Sprintf("%s, which lacks %d of its %d copies,", path, missing, progress.Saved)})
	}
	return set, nil
}

// OpenUnsorted reads what was set aside with Store.SetAside. Its Copies are those above a revision. They are in no
// order, and may repeat a key.
func (s Store) OpenUnsorted(incident ledger.Incident, above consistency.Revision) (*Set, error) {
	set := &Set{from: above + 1}
	if _, err := set.addLog(s.file(incident, unsortedFile)); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

// addLog returns where the last whole line ends. What follows is being written, or was when pawl died.
func (s *Set) addLog(path string) (end int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, unlessAbsent(err)
	}
	s.files = append(s.files, file)
	reader := bufio.NewReaderSize(file, 64<<10)
	var line []byte
	for number, size := 1, int64(0); ; {
		part, err := reader.ReadSlice('\n')
		if size += int64(len(part)); size <= maxLine {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			return end, nil
		case err != nil:
			return end, err
		}
		if c, whole := parseLine(line); whole && c.Revision >= s.from {
			c.at.file, c.at.offset = file, c.at.offset+end
			s.Copies = append(s.Copies, c)
		} else if !whole && len(s.Damaged) < maxDamage {
			s.Damaged = append(s.Damaged, Damage{Key: c.Key, revision: c.Revision, Where: fmt.Sprintf("line %d of %s", number, path)})
		}
		end, number, size, line = end+size, number+1, 0, line[:0]
	}
}

// keepBest keeps the latest version of each object, and forgets damage that a later line has made good.
func (s *Set) keepBest() {
	slices.SortStableFunc(s.Copies, func(a, b Copy) int { return cmp.Or(compareKeys(a.Key, b.Key), b.worth().compare(a.worth())) })
	s.Copies = slices.CompactFunc(s.Copies, func(a, b Copy) bool { return a.Key == b.Key })
	s.Damaged = slices.DeleteFunc(s.Damaged, func(d Damage) bool {
		c, found := s.Find(d.Key)
		return found && c.Revision >= d.revision
	})
}

// Find returns the copy of an object.
func (s *Set) Find(key ledger.Key) (Copy, bool) {
	i, found := slices.BinarySearchFunc(s.Copies, key, func(c Copy, key ledger.Key) int { return compareKeys(c.Key, key) })
	if !found {
		return Copy{}, false
	}
	return s.Copies[i], true
}

// Read returns an object's JSON as the lost history had it, or an error that matches fs.ErrNotExist. Format 1 did not
// keep the status, nor the metadata that only an apiserver may set.
func (s *Set) Read(key ledger.Key) (json.RawMessage, error) {
	c, found := s.Find(key)
	if !found {
		return nil, fmt.Errorf("there is no copy of %s: %w", key, fs.ErrNotExist)
	}
	return c.Content()
}

// Content is Set.Read for a copy of a Set that is still open.
func (c Copy) Content() (json.RawMessage, error) {
	content := make([]byte, c.at.size)
	if _, err := c.at.file.ReadAt(content, c.at.offset); err != nil {
		return nil, fmt.Errorf("cannot read the copy of %s: %w", c.Key, err)
	}
	if c.at.format1 {
		return format1Content(content)
	}
	return content, nil
}

// Size is about the length of Content.
func (c Copy) Size() int64 { return c.at.size }

// Close closes the files.
func (s *Set) Close() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	s.files = nil
	return err
}
