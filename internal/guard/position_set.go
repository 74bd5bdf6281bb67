package guard

import (
	"hash/maphash"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// generationSize is half the size of a positionSet. Forgetting a given position costs a client a list.
const generationSize = 1 << 15

// positionSeed is random, so a client cannot choose two positions with one hash. By chance that is one lookup in 2^48.
var positionSeed = maphash.MakeSeed()

// A positionSet keeps the latest positions, in two generations. Every list and watch adds one that may be needed
// however long after, so it keeps only their hashes.
type positionSet struct {
	young, old generation
	added      int // to young
}

type generation map[ledger.Resource]map[uint64]struct{}

func (s *positionSet) has(at position) bool {
	hash := maphash.Comparable(positionSeed, at)
	_, young := s.young[at.resource][hash]
	_, old := s.old[at.resource][hash]
	return young || old
}

func (s *positionSet) add(at position) { s.addHash(at.resource, maphash.Comparable(positionSeed, at)) }

func (s *positionSet) addHash(resource ledger.Resource, hash uint64) {
	if _, ok := s.young[resource][hash]; ok {
		return
	}
	if s.young == nil || s.added >= generationSize {
		s.young, s.old, s.added = generation{}, s.young, 0
	}
	if s.young[resource] == nil {
		s.young[resource] = map[uint64]struct{}{}
	}
	s.young[resource][hash] = struct{}{}
	s.added++
}

func (s *positionSet) remove(match Match, removed func(ledger.Resource, uint64)) {
	for resource, hashes := range s.young {
		if match(groupResource(resource)) {
			s.added -= len(hashes)
		}
	}
	for _, each := range []generation{s.old, s.young} {
		for resource, hashes := range each {
			if !match(groupResource(resource)) {
				continue
			}
			delete(each, resource)
			for hash := range hashes {
				removed(resource, hash)
			}
		}
	}
}
