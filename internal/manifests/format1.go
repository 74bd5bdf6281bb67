package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// An Object names an object and, in a file of format 1, holds it.
type Object struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Manifest is JSON that can be applied.
	Manifest json.RawMessage `json:"manifest"`
}

// Object names the copy's object.
func (c Copy) Object() Object {
	return Object{Group: c.Resource.Group, Version: c.Version, Resource: c.Resource.Name, Namespace: c.Namespace, Name: c.Name}
}

// addFormat1 reads {"format":1,"objects":[...]} one object at a time, up to any damage.
func (s *Set) addFormat1(path string, incident ledger.Incident) error {
	file, err := os.Open(path)
	if err != nil {
		return unlessAbsent(err)
	}
	s.files = append(s.files, file)
	losses := make(map[ledger.Key]ledger.Loss, len(incident.Lost))
	for _, loss := range incident.Lost {
		losses[loss.Object.Key] = loss
	}
	decoder, version := json.NewDecoder(file), 0
	next := func(want json.Token) bool {
		got, err := decoder.Token()
		return err == nil && got == want
	}
	whole := next(json.Delim('{')) && next("format") && decoder.Decode(&version) == nil
	if version > 1 {
		return newer(path, version)
	}
	whole = whole && next("objects") && next(json.Delim('['))
	for whole && decoder.More() {
		var object Object
		start := decoder.InputOffset()
		if whole = decoder.Decode(&object) == nil; !whole {
			break
		}
		c, err := object.describe()
		if err != nil {
			s.Damaged = append(s.Damaged, Damage{Key: c.Key, Where: path})
			continue
		}
		c.Fate, c.Sighting = losses[c.Key].Fate, losses[c.Key].Recorded
		c.at = place{file: file, offset: start, size: decoder.InputOffset() - start, format1: true}
		s.Copies = append(s.Copies, c)
	}
	if !whole || !next(json.Delim(']')) {
		s.Damaged = append(s.Damaged, Damage{Where: path})
	}
	return nil
}

// format1Counts holds the number of objects in each file of format 1 that has been read. No pawl writes more of them.
var format1Counts sync.Map

func countFormat1(path string) (count int, exists bool, err error) {
	if _, err := os.Stat(path); err != nil {
		return 0, false, unlessAbsent(err)
	}
	known, _ := format1Counts.Load(path)
	if count, ok := known.(int); ok {
		return count, true, nil
	}
	set := &Set{}
	if err := errors.Join(set.addFormat1(path, ledger.Incident{}), set.Close()); err != nil {
		return 0, true, err
	}
	format1Counts.Store(path, len(set.Copies))
	return len(set.Copies), true, nil
}

func (o Object) describe() (Copy, error) {
	key := ledger.Key{Resource: ledger.Resource{Group: o.Group, Name: o.Resource}, Namespace: o.Namespace, Name: o.Name}
	c := Copy{Ref: ledger.Ref{Key: key, Version: o.Version}}
	owners, err := c.Describe(o.Manifest)
	for _, owner := range owners {
		c.LiveOwners = append(c.LiveOwners, owner.UID) // Those that had vanished were removed before it was written.
	}
	return c, err
}

// Describe fills in what only an object's JSON tells, and returns its owners.
func (c *Copy) Describe(content []byte) (owners []Owner, err error) {
	var object struct {
		Kind     string `json:"kind"`
		Metadata struct {
			Generation        int64                   `json:"generation"`
			DeletionTimestamp *string                 `json:"deletionTimestamp"`
			OwnerReferences   []metav1.OwnerReference `json:"ownerReferences"`
		} `json:"metadata"`
	}
	// With regard to case: a custom resource may have a field of its own called "Kind".
	if err := utiljson.Unmarshal(content, &object); err != nil {
		return nil, errors.New("the object is not JSON with metadata") // The cause may quote it.
	}
	c.Kind, c.Generation, c.Deleting = object.Kind, object.Metadata.Generation, object.Metadata.DeletionTimestamp != nil
	for _, reference := range object.Metadata.OwnerReferences {
		owner := Owner{APIVersion: reference.APIVersion, Kind: reference.Kind, Name: reference.Name, UID: string(reference.UID)}
		if owners = append(owners, owner); reference.Controller != nil && *reference.Controller {
			c.Controller = owner
		}
	}
	return owners, nil
}

func format1Content(element []byte) (json.RawMessage, error) {
	var object Object
	err := json.Unmarshal(bytes.TrimLeft(element, ", \t\r\n"), &object)
	return object.Manifest, err
}
