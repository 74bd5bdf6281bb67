package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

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
	// user makes the Databases.
	user dynamic.Interface
	// namespaces is how many newNamespace has made.
	namespaces *atomic.Int64
}

func setStage(ctx context.Context, out io.Writer) (_ *stage, err error) {
	s := &stage{out: out, namespaces: new(atomic.Int64)}
	fmt.Fprintln(out, "Building pawl and a small controller-runtime operator...")
	if s.pawl, err = pawltest.Binary(ctx); err != nil {
		return nil, err
	}
	if s.operator, err = binaries.Build(ctx, "./test/demo/operator"); err != nil {
		return nil, err
	}
	fmt.Fprintln(out, "Starting etcd and two kube-apiservers on 127.0.0.1...")
	audited, err := auditFlags(ctx)
	if err != nil {
		return nil, err
	}
	if s.cluster, err = cluster.Start(ctx, cluster.Options{APIServers: 2, Each: []cluster.APIServerOptions{{Flags: audited}}}); err != nil {
		return nil, err
	}
	s.healthy, s.lagging = s.cluster.APIServers[0], s.cluster.APIServers[1]
	s.user = s.healthy.Dynamic(cluster.Admin)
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

func (s *stage) newNamespace(ctx context.Context) (string, error) {
	name := fmt.Sprint("demo-", s.namespaces.Add(1))
	return name, s.createNamespace(ctx, name)
}

// backups is the operator of test/demo/backups, whose work is new Databases.
func (s *stage) backups(ctx context.Context, framework string) (workload, error) {
	program, err := binaries.Build(ctx, "./test/demo/backups")
	return workload{
		command: func(namespace string) []string {
			return []string{program, "--framework=" + framework, "--namespace=" + namespace}
		},
		add: func(ctx context.Context, namespace string, n int) error {
			return s.applyDatabase(ctx, namespace, nthDatabase(n), 1)
		},
	}, err
}

func nthDatabase(n int) string { return fmt.Sprint("db-", n) }

// scale creates or changes the Database of the first scene.
func (s *stage) scale(ctx context.Context, namespace string, replicas int64) error {
	return s.applyDatabase(ctx, namespace, databaseName, replicas)
}

func (s *stage) applyDatabase(ctx context.Context, namespace, name string, replicas int64) error {
	database := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": replicas}}}
	database.SetGroupVersionKind(s.databases.GroupVersion().WithKind("Database"))
	database.SetName(name)
	_, err := s.user.Resource(s.databases).Namespace(namespace).Apply(ctx, name, database, metav1.ApplyOptions{FieldManager: "demo"})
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
