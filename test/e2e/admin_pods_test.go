package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// forwardingKubelet stands in for a kubelet whose pods have the given addresses of this machine as their ports.
type forwardingKubelet []string

func (k forwardingKubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go k.forward(stream, replied)
		}
		return nil
	})
	if tunnel != nil {
		defer tunnel.Close()
		<-tunnel.CloseChan()
	}
}

func (k forwardingKubelet) forward(stream httpstream.Stream, replied <-chan struct{}) {
	<-replied
	defer stream.Close()
	address := net.JoinHostPort("127.0.0.1", stream.Headers().Get(corev1.PortHeader))
	if !slices.Contains(k, address) {
		return
	}
	port, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer port.Close()
		_, _ = io.Copy(port, stream)
	}()
	_, _ = io.Copy(stream, port)
}

// adminPods makes a pod pawl-N for each gRPC address, in a new namespace.
func adminPods(t *testing.T, c *cluster.Cluster, addresses ...string) (namespace string) {
	t.Helper()
	kubelet := httptest.NewUnstartedServer(forwardingKubelet(addresses))
	kubelet.TLS = &tls.Config{Certificates: []tls.Certificate{c.CA.Server().TLS()}}
	kubelet.StartTLS()
	t.Cleanup(kubelet.Close)
	portOf := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	namespace, admin := newNamespace(t, c), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	admin.succeed(t, post("/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q}, "status": {
		"daemonEndpoints": {"kubeletEndpoint": {"Port": %s}}, "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}`,
		namespace, portOf(kubelet.Listener.Addr().String()))))
	for i, address := range addresses {
		admin.succeed(t, post("/api/v1/namespaces/"+namespace+"/pods", fmt.Sprintf(`{
			"metadata": {"name": "pawl-%d", "labels": {"pawl": "replica", "number": "%[1]d"}},
			"spec": {"nodeName": %q, "containers": [{"name": "pawl", "image": "none", "ports": [{"name": "pawl-grpc", "containerPort": %s}]}]}}`,
			i, namespace, portOf(address))))
	}
	return namespace
}

func TestAdminCommandsReachEveryMatchingPod(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	first, second := startPawl(t, c.Endpoints()), startPawl(t, c.Endpoints())
	namespace := adminPods(t, c, first.GRPCAddr, second.GRPCAddr)
	u := newCLIUser(t, c.APIServers[0].Endpoint)

	wantOutput(t, u.pawl(t, "status", "-n", namespace), 0, "==> pawl-0 <== Status: healthy", "==> pawl-1 <== Status: healthy")
	wantOutput(t, u.pawl(t, "status", "-n", namespace, "-l", "number=7"), 1, "no pod with number=7")

	first.Kill()
	wantOutput(t, u.pawl(t, "mode", "observe", "-n", namespace, "-l", "number"), 1, "cannot reach a pawl at pawl-0", "==> pawl-1 <== Mode: observe")
	adminWant(t, second, "mode", "Mode: observe")
}
