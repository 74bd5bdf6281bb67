package cache

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// A store holds objects in list order, with an index of their terms. Its trees are copy-on-write:
// a clone costs nothing, and may be read without locks while the original changes.
type store struct {
	objects *btree.BTreeG[*object]
	index   *btree.BTreeG[posting]
	digest  digest
	memory  int64
}

// A posting says that an object has a term.
type posting struct {
	term   term
	object *object
}

func newStore() *store {
	// Small nodes keep down what each event must copy.
	options := btree.Options{Degree: 16, NoLocks: true}
	return &store{
		objects: btree.NewBTreeGOptions(func(a, b *object) bool { return a.key < b.key }, options),
		index: btree.NewBTreeGOptions(func(a, b posting) bool {
			if a.term != b.term {
				return a.term.Value() < b.term.Value()
			}
			return a.object.key < b.object.key
		}, options),
	}
}

func (s *store) clone() *store {
	return &store{objects: s.objects.Copy(), index: s.index.Copy(), digest: s.digest, memory: s.memory}
}

func (s *store) len() int { return s.objects.Len() }

func (s *store) get(key string) *object {
	o, _ := s.objects.Get(&object{key: key})
	return o
}

// put adds or replaces an object.
func (s *store) put(o *object) {
	s.remove(o.key)
	s.objects.Set(o)
	for _, t := range o.terms {
		s.index.Set(posting{t, o})
	}
	s.digest += o.digest()
	s.memory += o.memory()
}

// remove deletes an object, if there is one.
func (s *store) remove(key string) {
	o, ok := s.objects.Delete(&object{key: key})
	if !ok {
		return
	}
	for _, t := range o.terms {
		s.index.Delete(posting{t, o})
	}
	s.digest -= o.digest()
	s.memory -= o.memory()
}

// all yields, in order, the objects whose keys start with prefix.
func (s *store) all(prefix string) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		s.objects.Ascend(&object{key: prefix}, func(o *object) bool {
			return strings.HasPrefix(o.key, prefix) && yield(o)
		})
	}
}

// having yields those of all(prefix) that have a term.
func (s *store) having(t term, prefix string) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		s.index.Ascend(posting{t, &object{key: prefix}}, func(p posting) bool {
			return p.term == t && strings.HasPrefix(p.object.key, prefix) && yield(p.object)
		})
	}
}

// find returns the objects that a selector matches, in list order.
func (s *store) find(sel *selector) []*object {
	if key, ok := sel.onlyKey(); ok {
		if o := s.get(key); o != nil && sel.matches(o) {
			return []*object{o}
		}
		return nil
	}
	found := make([]*object, 0, 128)
	for o := range s.candidates(sel) {
		if sel.matches(o) {
			found = append(found, o)
		}
	}
	return found
}

// candidates yields a superset of a selector's objects, through its rarest term if it has any.
func (s *store) candidates(sel *selector) iter.Seq[*object] {
	prefix := keyOf(sel.namespace, "")
	if len(sel.terms) == 0 {
		return s.all(prefix)
	}
	rarest := sel.terms[0]
	if len(sel.terms) > 1 {
		fewest := 1024 // counting further would cost more than a wrong choice
		for _, t := range sel.terms {
			if n := countUpTo(s.having(t, prefix), fewest); n < fewest {
				rarest, fewest = t, n
			}
		}
	}
	return s.having(rarest, prefix)
}

func countUpTo(objects iter.Seq[*object], most int) (n int) {
	for range objects {
		if n++; n >= most {
			break
		}
	}
	return n
}
