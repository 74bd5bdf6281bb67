package cache

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"unique"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// What an object costs beyond its bytes, for itself and for each of its index entries.
const (
	objectOverhead = 144
	termOverhead   = 64
)

// nodeLabel stands for spec.nodeName among an object's labels. No real label can have this key.
const nodeLabel = "@"

// A term is one label as "key=value". Most are shared by many objects, so they are interned.
type term = unique.Handle[string]

func termOf(key, value string) term { return unique.Make(key + "=" + value) }

// An object is one version of one stored object. It never changes.
type object struct {
	key      string // namespace/name, or the name alone: lists are in this order
	item     []byte // as the apiserver writes it in a list
	terms    []term
	uid      string
	revision consistency.Revision
	serial   uint64 // identifies this version without keeping it in memory
}

var serials atomic.Uint64

// newObject takes ownership of item.
func (c *Collection) newObject(meta wire.Meta, item []byte) (*object, error) {
	if meta.Namespace != "" {
		c.namespaced.Store(true)
	}
	revision, ordered := consistency.ParseRevision(meta.ResourceVersion)
	if !ordered || meta.Name == "" {
		return nil, fmt.Errorf("%w: object %q has the revision %q", errUnordered, meta.Name, meta.ResourceVersion)
	}
	terms := make([]term, 0, 16)
	err := wire.Labels(c.key.Encoding, item, func(key, value []byte) { terms = append(terms, termOf(string(key), string(value))) })
	if err == nil && c.key.Resource.GroupResource() == pods {
		var node []byte
		node, err = wire.NodeName(c.key.Encoding, item)
		terms = append(terms, termOf(nodeLabel, string(node)))
	}
	return &object{
		key: keyOf(meta.Namespace, meta.Name), item: item, terms: slices.Clone(terms),
		uid: meta.UID, revision: revision, serial: serials.Add(1),
	}, err
}

func keyOf(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func (o *object) names() (namespace, name string) {
	if namespace, name, ok := strings.Cut(o.key, "/"); ok {
		return namespace, name
	}
	return "", o.key
}

func (o *object) memory() int64 {
	return int64(cap(o.item) + len(o.key) + len(o.uid) + objectOverhead + termOverhead*len(o.terms))
}

// Lookup, Has and Get make an object a labels.Labels.
func (o *object) Lookup(key string) (string, bool) {
	for _, t := range o.terms {
		if label := t.Value(); len(label) > len(key) && label[len(key)] == '=' && label[:len(key)] == key {
			return label[len(key)+1:], true
		}
	}
	return "", false
}

func (o *object) Has(key string) bool {
	_, ok := o.Lookup(key)
	return ok
}

func (o *object) Get(key string) string {
	value, _ := o.Lookup(key)
	return value
}

// A digest stands for a set of objects by key, UID and revision. It is the sum of their digests, so
// it follows each event at no cost, and a list of any size or order is compared as one number.
type digest uint64

// hashSeed is random for each process, so that nobody can choose objects whose digests collide.
var hashSeed = maphash.MakeSeed()

func digestOf(key, uid string, revision consistency.Revision) digest {
	type identity struct {
		key, uid string
		revision consistency.Revision
	}
	return digest(maphash.Comparable(hashSeed, identity{key, uid, revision}))
}

func (o *object) digest() digest { return digestOf(o.key, o.uid, o.revision) }
