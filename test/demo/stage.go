package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

const (
	databaseName = "orders"
	// The Database's replicas go from wanted to scaledDown and back.
	wanted, scaledDown = 2, 1
)

// stage is a cluster that serves Databases, and the programs to run against it.
type stage struct {
	out              io.Writer
	cluster          *cluster.Cluster
	healthy, lagging *cluster.APIServer
	databases        schema.GroupVersionResource
	pawl, operator   string
}

func setStage(ctx context.Context, out io.Writer) (_ *stage, err error) {
	s := &stage{out: out}
	fmt.Fprintln(out, "Building pawl and a small controller-runtime operator...")
	if s.pawl, err = pawltest.Binary(ctx); err != nil {
		return nil, err
	}
	if s.operator, err = binaries.Build(ctx, "./test/demo/operator"); err != nil {
		return nil, err
	}
	fmt.Fprintln(out, "Starting etcd and two kube-apiservers on 127.0.0.1...")
	if s.cluster, err = cluster.Start(ctx, cluster.Options{APIServers: 2}); err != nil {
		return nil, err
	}
	s.healthy, s.lagging = s.cluster.APIServers[0], s.cluster.APIServers[1]
	if s.databases, err = s.cluster.InstallCRD(ctx, cluster.CRD("example.com", "Database")); err != nil {
		return nil, errors.Join(err, s.cluster.Close())
	}
	return s, nil
}

func (s *stage) createNamespace(ctx context.Context, name string) error {
	_, err := s.healthy.Client(cluster.Admin).CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// scale creates or changes the Database.
func (s *stage) scale(ctx context.Context, namespace string, replicas int64) error {
	database := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": replicas}}}
	database.SetGroupVersionKind(s.databases.GroupVersion().WithKind("Database"))
	database.SetName(databaseName)
	_, err := s.healthy.Dynamic(cluster.Admin).Resource(s.databases).Namespace(namespace).
		Apply(ctx, databaseName, database, metav1.ApplyOptions{FieldManager: "demo"})
	return err
}

// stopCacheAt lets the lagging apiserver's watch cache of Databases see this many replicas, and nothing after.
func (s *stage) stopCacheAt(ctx context.Context, namespace string, replicas int64) error {
	databases := s.lagging.Dynamic(cluster.Admin).Resource(s.databases).Namespace(namespace)
	err := process.Poll(ctx, func(ctx context.Context) error {
		cached, err := databases.Get(ctx, databaseName, metav1.GetOptions{ResourceVersion: "0"})
		if err != nil {
			return err
		}
		if got, _, _ := unstructured.NestedInt64(cached.Object, "spec", "replicas"); got != replicas {
			return fmt.Errorf("%s has %d replicas in its cache, not %d", s.lagging.Name, got, replicas)
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.lagging.Relay.Hold("/registry/" + s.databases.Group + "/" + s.databases.Resource)
	return nil
}
