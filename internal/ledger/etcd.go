package ledger

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// maxValue is below etcd's limit on a request.
	maxValue = 1 << 20
	// maxUnpacked is above any incident of MaxLosses.
	maxUnpacked = 64 << 20
)

// Etcd is a Journal that replicas share. It is safe for concurrent use.
type Etcd struct {
	client *clientv3.Client
	name   string
	prefix string

	mu    sync.Mutex
	known map[string]versioned // by key, so that polling reads only what has changed
}

type versioned struct {
	Incident
	revision int64
}

// Close ends the connection.
func (e *Etcd) Close() error { return e.client.Close() }

// Incidents implements Journal.
func (e *Etcd) Incidents(ctx context.Context) ([]Incident, error) {
	incidents, _, err := e.read(ctx)
	incidents, _ = Retain(incidents)
	return incidents, e.explain(err)
}

// Merge implements Journal. A new incident keeps its id unless another replica has taken it.
func (e *Etcd) Merge(ctx context.Context, incident Incident) (Incident, error) {
	for {
		incidents, revision, err := e.read(ctx)
		if err != nil {
			return incident, e.explain(err)
		}
		merged, others := mergeInto(incidents, incident)
		value, err := pack(merged)
		if err != nil {
			return incident, e.explain(err)
		}
		writes := []clientv3.Op{clientv3.OpPut(e.key(merged), string(value))}
		_, expired := Retain(append(others, merged))
		for _, old := range expired {
			if old.Same(merged) {
				return merged, nil
			}
			writes = append(writes, clientv3.OpDelete(e.key(old)))
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(e.prefix), "<", revision+1).WithPrefix()
		if done, err := e.client.Txn(ctx).If(unchanged).Then(writes...).Commit(); err != nil || done.Succeeded {
			return merged, e.explain(err)
		}
	}
}

func mergeInto(incidents []Incident, incident Incident) (merged Incident, others []Incident) {
	if i := slices.IndexFunc(incidents, incident.Same); i >= 0 {
		merged = incidents[i].Merged(incident)
		return merged, slices.Delete(incidents, i, i+1)
	}
	for slices.ContainsFunc(incidents, func(other Incident) bool { return other.ID == incident.ID }) {
		incident.ID++
	}
	return incident, incidents
}

// read returns the incidents as they were at one revision.
func (e *Etcd) read(ctx context.Context) (incidents []Incident, revision int64, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	listed, err := e.client.Get(ctx, e.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, 0, err
	}
	current := make(map[string]versioned, len(listed.Kvs))
	for _, item := range listed.Kvs {
		key := string(item.Key)
		stored := e.known[key]
		if stored.revision != item.ModRevision {
			got, err := e.client.Get(ctx, key, clientv3.WithRev(listed.Header.Revision))
			if err != nil || len(got.Kvs) == 0 {
				return nil, 0, errors.Join(fmt.Errorf("cannot read %s", key), err)
			}
			if stored.Incident, err = unpack(got.Kvs[0].Value); err != nil {
				return nil, 0, fmt.Errorf("%w, at the key %s", err, key)
			}
			stored.revision = item.ModRevision
		}
		current[key], incidents = stored, append(incidents, stored.Incident)
	}
	e.known = current
	return incidents, listed.Header.Revision, nil
}

func (e *Etcd) key(i Incident) string { return e.prefix + string(incidentKey(i)) }

func (e *Etcd) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNewer), errors.Is(err, ErrCorrupt):
		return fmt.Errorf("the ledger %s %w; run the release that wrote it, or give --ledger another path", e.name, err)
	default:
		return fmt.Errorf("cannot reach the ledger %s, so replicas do not share incidents: %w", e.name, err)
	}
}

// pack encodes an incident as a byte for the format and a gzipped record. It leaves out what etcd has no room for.
func pack(incident Incident) ([]byte, error) {
	for {
		sealed, err := seal(incident)
		packed := bytes.NewBuffer([]byte{format})
		zipper := gzip.NewWriter(packed)
		_, writeErr := zipper.Write(sealed)
		if err = errors.Join(err, writeErr, zipper.Close()); err != nil || packed.Len() <= maxValue {
			return packed.Bytes(), err
		}
		switch {
		case len(incident.Lost) > 0:
			incident.Lost = incident.Lost[:len(incident.Lost)/2]
			incident = incident.Merged(Incident{
				Gaps:       []string{"The shared ledger has room for only part of the losses. Each replica lists all that it found."},
				Incomplete: []Resource{AnyResource},
			})
		case len(incident.Old) > 0:
			incident.Old = incident.Old[:len(incident.Old)/2]
			incident = incident.Merged(Incident{Gaps: []string{"The shared ledger has room for only some old processes. Each replica keeps all that it saw."}})
		default:
			return packed.Bytes(), nil
		}
	}
}

func unpack(packed []byte) (incident Incident, err error) {
	switch {
	case len(packed) == 0 || packed[0] == 0:
		return incident, fmt.Errorf("%w (a value has no format version)", ErrCorrupt)
	case packed[0] > format:
		return incident, fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, packed[0], format)
	}
	var sealed []byte
	unzipped, err := gzip.NewReader(bytes.NewReader(packed[1:]))
	if err == nil {
		sealed, err = io.ReadAll(io.LimitReader(unzipped, maxUnpacked))
	}
	if err == nil {
		incident, err = unseal[Incident](sealed)
	}
	if err != nil {
		return incident, fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	return incident, nil
}
