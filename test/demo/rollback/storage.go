package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

const namespace = metav1.NamespaceDefault

// A state is what storage holds.
type state struct {
	replicas map[string]int64 // of each Database
	volumes  map[string]types.UID
}

func names[V any](of map[string]V) []string { return slices.Sorted(maps.Keys(of)) }

// read asks the apiserver, and not pawl.
func (s *stage) read(ctx context.Context) (state, error) {
	now := state{map[string]int64{}, map[string]types.UID{}}
	databases, err := s.apiserver.Dynamic(cluster.Admin).Resource(s.databases).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return now, err
	}
	for _, database := range databases.Items {
		if now.replicas[database.GetName()], _, err = unstructured.NestedInt64(database.Object, "spec", "replicas"); err != nil {
			return now, err
		}
	}
	claims, err := s.apiserver.Client(cluster.Admin).CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return now, err
	}
	for _, claim := range claims.Items {
		now.volumes[claim.Name] = claim.UID
	}
	return now, nil
}

// settle waits until the operator has given each replica a volume.
func (s *stage) settle(ctx context.Context) (now state, err error) {
	err = process.Poll(ctx, func(ctx context.Context) (err error) {
		now, err = s.read(ctx)
		for name, replicas := range now.replicas {
			for i := range replicas {
				if volume := fmt.Sprintf("%s-%d", name, i); now.volumes[volume] == "" {
					err = errors.Join(err, errors.New("the operator has not made "+volume))
				}
			}
		}
		return err
	})
	return now, err
}

// scale creates or changes a Database, and returns the state once the operator has acted on that.
func (s *stage) scale(ctx context.Context, name string, replicas int64) (state, error) {
	database := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": replicas, "storage": "100Gi"}}}
	database.SetGroupVersionKind(s.databases.GroupVersion().WithKind("Database"))
	database.SetName(name)
	database.SetLabels(map[string]string{"database": name})
	_, err := s.apiserver.Dynamic(cluster.Admin).Resource(s.databases).Namespace(namespace).
		Apply(ctx, name, database, metav1.ApplyOptions{FieldManager: "demo", Force: true})
	if err != nil {
		return state{}, err
	}
	if _, err := s.operator.await(ctx, fmt.Sprintf("reconciled %s/%s replicas=%d", namespace, name, replicas)); err != nil {
		return state{}, err
	}
	return s.read(ctx)
}

// A result is what became of a cluster.
type result struct {
	// Of the volumes in the backup, Kept still have their UIDs and Destroyed do not.
	Kept, Destroyed []string
	// Of the Databases that the restore lost, Back exist again and Missing do not.
	Back, Missing []string
}

func (s *stage) result(now state) (r result) {
	for _, name := range names(s.backedUp.volumes) {
		if now.volumes[name] == s.backedUp.volumes[name] {
			r.Kept = append(r.Kept, name)
		} else {
			r.Destroyed = append(r.Destroyed, name)
		}
	}
	for _, name := range names(s.lost.replicas) {
		if _, exists := now.replicas[name]; !exists {
			r.Missing = append(r.Missing, name)
		} else if _, backedUp := s.backedUp.replicas[name]; !backedUp {
			r.Back = append(r.Back, name)
		}
	}
	return r
}

func (r result) String() string {
	parts := []string{fmt.Sprintf("%d of %d restored volumes destroyed", len(r.Destroyed), len(r.Kept)+len(r.Destroyed))}
	for _, name := range r.Missing {
		parts = append(parts, name+" is lost")
	}
	for _, name := range r.Back {
		parts = append(parts, name+" is back")
	}
	return strings.Join(parts, "; ")
}
