package rescue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/wire"
)

var errUndecodable = errors.New("some that were cached cannot be decoded")

// setAsideCached puts the cache on disk before anything is asked of storage, which may not answer for a long time.
func (j *job) setAsideCached() {
	if len(j.cached) == 0 || j.setAside {
		return
	}
	whole, err := j.writeCached()
	if j.setAside = err == nil; err != nil {
		_ = j.Store.DropUnsorted(j.storedAs()) // The ledger needs the room, and the copies are still in memory.
	} else if whole {
		j.cached = nil
	}
}

// countCached keeps the copies that the disk had no room for within the cache's memory, for as long as they are held.
func (j *job) countCached() {
	switch held := len(j.cached) > 0; {
	case held && j.uncount == nil:
		j.uncount = j.Cache.Keep(j.cached)
	case !held && j.uncount != nil:
		j.uncount()
		j.uncount = nil
	}
}

// writeCached writes the newest objects first, and leaves half of the disk's free space.
func (j *job) writeCached() (whole bool, err error) {
	w, err := j.Store.SetAside(j.storedAs())
	if err != nil {
		return false, err
	}
	defer func() { err = cmp.Or(err, w.Close()) }()
	room, err := j.Store.Room()
	for _, held := range j.cached {
		if err != nil || w.Size() > room/2 {
			return false, err
		}
		content := held.Object()
		if held.Encoding() == wire.Protobuf {
			content, _ = json.Marshal(content) // Bytes always can be. Decoding them would take far longer.
		}
		err = w.Add(describe(held), content)
	}
	return true, err
}

func describe(held cache.Copy) manifests.Copy {
	namespace, name := held.Names()
	return manifests.Copy{Ref: refOf(held.Resource(), namespace, name), Sighting: held.Sighting(), Protobuf: held.Encoding() == wire.Protobuf}
}

// A cachedSource is what the cache held when the incident opened: in memory, or as it was set aside.
type cachedSource struct {
	*pass
	source
	unsorted *manifests.Set
}

func (p *pass) openCached() (s *cachedSource, err error) {
	s = &cachedSource{pass: p, unsorted: &manifests.Set{}}
	s.source.do = s.do
	if len(p.cached) == 0 {
		if s.unsorted, err = p.Store.OpenUnsorted(p.storedAs(), p.bounds.survived); err != nil {
			return nil, err
		}
	}
	for _, damage := range s.unsorted.Damaged {
		s.note(resourceOf(ledger.Ref{Key: damage.Key}), errors.New(damage.String()))
	}
	for c := range s.all {
		if t := resourceOf(c.Ref); p.saves(t.GroupResource()) && !slices.Contains(s.todo, t) {
			s.todo = append(s.todo, t)
		}
	}
	p.setUnsorted(len(s.todo) > 0)
	return s, nil
}

func (s *cachedSource) close() { _ = s.unsorted.Close() } // It was only read.

// dropCached lets go of what was cached, unless some of it has yet to be compared: it may be the only copy.
func (p *pass) dropCached() error {
	if err := p.count(); err != nil {
		return err
	}
	for _, err := range p.cache.problems {
		if _, refused := errors.AsType[refusal](err); refused {
			return nil
		}
	}
	p.cached = nil
	p.setUnsorted(false)
	return p.Store.DropUnsorted(p.storedAs())
}

// all yields each object, and a way to get it as an apiserver sent it.
func (s *cachedSource) all(yield func(manifests.Copy, func() ([]byte, error)) bool) {
	for _, held := range s.cached {
		if !yield(describe(held), func() ([]byte, error) { return held.Object(), nil }) {
			return
		}
	}
	for i := range s.unsorted.Copies {
		c := &s.unsorted.Copies[i]
		read := func() (object []byte, err error) {
			content, err := c.Content()
			if err != nil || !c.Protobuf {
				return content, err
			}
			err = json.Unmarshal(content, &object)
			return object, err
		}
		if !yield(*c, read) {
			return
		}
	}
}

// do saves the lost objects of one resource. Where pawl may not get them, it saves those that the survey found lost.
func (s *cachedSource) do(ctx context.Context, t task) ([]task, error) {
	s.refresh()
	err := s.sort(ctx, t, func(manifests.Copy) bool { return true })
	if forbidden(err) {
		s.awaitSurvey(ctx, surveyLimit)
		s.refresh()
		err = cmp.Or(s.sort(ctx, t, func(c manifests.Copy) bool { return s.surveyed[c.Key].Recorded == c.Sighting }), err)
	}
	return nil, err
}

func (s *cachedSource) sort(ctx context.Context, t task, match func(manifests.Copy) bool) (err error) {
	var some []candidate
	var undecodable error
	flush := func() error {
		defer func() { some = some[:0] }()
		return s.storage.compare(ctx, some, s.surveyed, func(c *candidate, stored version) error {
			if err := s.save(ctx, c, stored); !errors.Is(err, errUndecodable) {
				return err
			}
			undecodable = errUndecodable
			return nil
		})
	}
	for c, read := range s.all {
		// What came back was deleted in the lost history, so its last version is not wanted.
		loss := s.surveyed[c.Key]
		if resourceOf(c.Ref) != t || c.Revision <= s.bounds.survived || !s.writer.Wants(c) || !match(c) ||
			loss.Fate == ledger.Resurrected && loss.Recorded.UID == c.UID {
			continue
		}
		if some = append(some, candidate{Copy: c, read: read}); len(some) == stride {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return cmp.Or(flush(), undecodable)
}

func (s *cachedSource) save(ctx context.Context, c *candidate, stored version) error {
	if stored.Sighting == c.Sighting {
		return nil
	}
	content, err := c.read()
	if err == nil && c.Protobuf {
		content, err = protobufToJSON(content)
	}
	if err == nil {
		c.owners, err = c.Describe(content)
	}
	if err != nil {
		return errUndecodable
	}
	if c.Fate = s.bounds.fate(version{c.Sighting, c.Generation}, stored, false); c.Fate == "" {
		return nil
	}
	if c.LiveOwners, err = s.storage.live(ctx, c.Namespace, c.owners); err != nil {
		return err
	}
	return s.add(c.Copy, content)
}
