package cache

import (
	"encoding/json"
	"errors"
	"slices"
	"time"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// remainsKept is how long the objects of an ended collection are kept. A rollback often ends a
// collection just before the incident opens, and these are then the only copies of what was lost.
const remainsKept = 2 * time.Minute

// remains are the objects of a collection at one moment.
type remains struct {
	key    Key
	format wire.Format
	store  *store
}

func (c *Cache) keepRemains(col *Collection, last *snapshot, cause error) {
	if last == nil || col.key.Resource.GroupResource() == secrets || c.life.Err() != nil ||
		errors.Is(cause, errIdle) || errors.Is(cause, errMemory) || errors.Is(cause, errNewEpoch) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remains = append(c.remains, remains{key: col.key, format: col.format, store: last.store})
	c.memory.Add(last.store.memory)
	// The timer must not hold the objects, which may have to make room before it fires.
	id := weak.Make(last.store)
	time.AfterFunc(remainsKept, func() { c.dropRemains(func(r remains) bool { return r.store == id.Value() }) })
}

func (c *Cache) dropRemains(drop func(remains) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remains = slices.DeleteFunc(c.remains, func(r remains) bool {
		if !drop(r) {
			return false
		}
		c.memory.Add(-r.store.memory)
		return true
	})
}

// Copies are the objects that the cache held at one moment, except Secrets.
type Copies struct{ held []remains }

// Copies returns what the cache holds now, or held until lately. It copies no object.
func (c *Cache) Copies() Copies {
	c.mu.RLock()
	defer c.mu.RUnlock()
	held := slices.Clone(c.remains)
	for key, col := range c.collections {
		if shown := col.snapshot.Load(); shown != nil && key.Resource.GroupResource() != secrets {
			held = append(held, remains{key: key, format: col.format, store: shown.store})
		}
	}
	return Copies{held: held}
}

// Manifest returns the latest copy of an object as JSON that can be applied. References to owners
// that are gone are removed, or the garbage collector would delete the object again.
func (c Copies) Manifest(resource schema.GroupResource, namespace, name, uid string, gone func(uid string) bool) ([]byte, bool) {
	var best *object
	var format wire.Format
	for _, r := range c.held {
		if r.key.Resource.GroupResource() != resource {
			continue
		}
		// Protobuf must be decoded through compiled types, which drop newer fields. JSON need not.
		if o := r.store.get(keyOf(namespace, name)); o != nil && o.uid == uid &&
			(best == nil || o.revision > best.revision || o.revision == best.revision && r.format.Encoding == wire.JSON) {
			best, format = o, r.format
		}
	}
	if best == nil {
		return nil, false
	}
	object, err := decode(format, best.item)
	if err != nil {
		return nil, false
	}
	makeAppliable(object, gone)
	manifest, err := json.Marshal(object.Object)
	return manifest, err == nil
}

func decode(format wire.Format, item []byte) (*unstructured.Unstructured, error) {
	object, standalone := &unstructured.Unstructured{}, format.AppendObject(nil, item)
	if format.Encoding == wire.JSON {
		return object, object.UnmarshalJSON(standalone)
	}
	typed, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), standalone)
	if err == nil {
		object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	}
	return object, err
}

// makeAppliable removes what only the apiserver may set.
func makeAppliable(object *unstructured.Unstructured, gone func(uid string) bool) {
	owners := slices.DeleteFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return gone(string(owner.UID)) })
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "selfLink", "creationTimestamp",
		"deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "ownerReferences",
	} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	if len(owners) > 0 {
		object.SetOwnerReferences(owners)
	}
	delete(object.Object, "status")
}
