// Package aggregated adds a real aggregated apiserver, with an etcd of its own, to a test cluster.
package aggregated

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// Options describes a server.
type Options struct {
	Group string
	// Opaque makes its revisions something other than numbers.
	Opaque bool
	// GlobalNamespace makes a get that finds no widget answer with the one of that name there, as if it were in the
	// namespace that was asked for. kapp-controller shares its Packages in that way.
	GlobalNamespace string
}

// Server serves the namespaced kind Widget, which has only metadata.
type Server struct {
	Widgets schema.GroupVersionResource

	cluster *cluster.Cluster
	etcd    *cluster.Etcd
	process *process.Process
	flags   []string
}

// New starts a server that ends with the test, and returns once every apiserver routes to it.
func New(tb testing.TB, c *cluster.Cluster, options Options) *Server {
	tb.Helper()
	s := &Server{Widgets: schema.GroupVersionResource{Group: options.Group, Version: "v1", Resource: "widgets"}, cluster: c}
	tb.Cleanup(s.stop)
	if err := s.install(tb.Context(), options); err != nil {
		tb.Fatalf("start an aggregated apiserver: %v", err)
	}
	return s
}

func (s *Server) install(ctx context.Context, options Options) error {
	service := strings.ReplaceAll(options.Group, ".", "-")
	addr, addrErr := process.FreeAddr()
	cert, key, certErr := s.cluster.CA.Server(service+".default.svc").Write(s.cluster.Dir, service)
	var err error
	s.etcd, err = s.cluster.AddEtcd(ctx, cluster.EtcdOptions{})
	if err := errors.Join(addrErr, certErr, err); err != nil {
		return err
	}
	s.flags = []string{
		"-group=" + options.Group, fmt.Sprint("-opaque=", options.Opaque), "-listen=" + addr, "-etcd=" + s.etcd.URLs()[0], "-cert=" + cert, "-key=" + key,
		"-global-namespace=" + options.GlobalNamespace,
	}
	// A group that fails its first check is tried again only after a pause, so it is registered once it listens.
	if err := s.start(ctx); err != nil {
		return err
	}
	err = s.process.Await(ctx, func(context.Context) error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		return err
	}
	if err := s.register(ctx, service, addr); err != nil {
		return err
	}
	return s.await(ctx)
}

// register uses an ExternalName service, since an apiserver would dial a cluster IP that leads off this machine.
func (s *Server) register(ctx context.Context, service, addr string) error {
	admin := s.cluster.APIServers[0].Client(cluster.Admin)
	_, err := admin.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: service},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	_, portText, _ := net.SplitHostPort(addr) // FreeAddr made it.
	port, _ := strconv.Atoi(portText)
	apiService, err := json.Marshal(map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
		"metadata": map[string]any{"name": "v1." + s.Widgets.Group},
		"spec": map[string]any{
			"group": s.Widgets.Group, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 10, "caBundle": s.cluster.CA.Cert,
			"service": map[string]any{"namespace": metav1.NamespaceDefault, "name": service, "port": port},
		},
	})
	if err != nil {
		return err
	}
	return admin.RESTClient().Post().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices").
		SetHeader("Content-Type", "application/json").Body(apiService).Do(ctx).Error()
}

// RestartEmpty restarts the server on an empty etcd, as a pod without a persistent volume does.
func (s *Server) RestartEmpty(ctx context.Context) error {
	s.stop()
	if err := s.etcd.Wipe(ctx); err != nil {
		return err
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	return s.await(ctx)
}

func (s *Server) start(ctx context.Context) error {
	program, err := binaries.Build(ctx, "./test/aggregated/server")
	if err == nil {
		s.process, err = process.Start(filepath.Join(s.cluster.Dir, s.Widgets.Group+".log"), nil, program, s.flags...)
	}
	return err
}

func (s *Server) await(ctx context.Context) error {
	for _, apiserver := range s.cluster.APIServers {
		widgets := apiserver.Dynamic(cluster.Admin).Resource(s.Widgets)
		err := s.process.Await(ctx, func(ctx context.Context) error {
			_, err := widgets.List(ctx, metav1.ListOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) stop() {
	if s.process != nil {
		s.process.Kill()
	}
}
