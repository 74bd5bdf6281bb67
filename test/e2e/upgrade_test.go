package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// echoKubelet stands in for a kubelet whose containers repeat their input. The container "broken" refuses everything.
func echoKubelet(w http.ResponseWriter, r *http.Request) {
	switch verb := strings.Split(r.URL.Path, "/")[1]; {
	case path.Base(r.URL.Path) == "broken":
		http.Error(w, "the container is not running", http.StatusBadRequest)
	case verb == "containerLogs":
		fmt.Fprintln(w, "the first line")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case verb == "portForward":
		echoStreams(w, r, portforward.PortForwardProtocolV1Name, 2, corev1.StreamTypeData, corev1.StreamTypeData)
	default:
		echoStreams(w, r, "v4.channel.k8s.io", 3, corev1.StreamTypeStdin, corev1.StreamTypeStdout)
	}
}

// echoStreams accepts some SPDY streams, and copies the one of type from to the one of type to.
func echoStreams(w http.ResponseWriter, r *http.Request, protocol string, count int, from, to string) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, count)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			opened <- stream
		}()
		return nil
	})
	if connection == nil {
		return
	}
	defer connection.Close()
	streams := map[string]httpstream.Stream{}
	for range count {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-connection.CloseChan():
			return
		}
	}
	_, _ = io.Copy(streams[to], streams[from]) // The client compares what came back.
	if from != to {
		fmt.Fprint(streams[corev1.StreamTypeError], `{"status": "Success"}`)
	}
	for _, stream := range streams {
		stream.Close()
	}
	<-connection.CloseChan()
}

// newEchoPod returns the path of a pod whose node has an echoKubelet.
func newEchoPod(t *testing.T, c *cluster.Cluster) string {
	t.Helper()
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(echoKubelet))
	kubelet.TLS = &tls.Config{Certificates: []tls.Certificate{c.CA.Server().TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: c.CA.Pool()}
	kubelet.StartTLS()
	t.Cleanup(func() {
		kubelet.CloseClientConnections()
		kubelet.Close()
	})
	namespace, admin := newNamespace(t, c), connect(t, c.APIServers[0].Endpoint, cluster.Admin)
	admin.succeed(t, post("/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q}, "status": {
		"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`,
		namespace, kubelet.Listener.Addr().(*net.TCPAddr).Port)))
	pods := "/api/v1/namespaces/" + namespace + "/pods"
	admin.succeed(t, post(pods, fmt.Sprintf(`{"metadata": {"name": "echo"}, "spec": {"nodeName": %q,
		"containers": [{"name": "main", "image": "none", "stdin": true}, {"name": "broken", "image": "none"}]}}`, namespace)))
	return pods + "/echo"
}

// tunnel sends input to the echo pod and returns what came back.
type tunnel func(t *testing.T, config *rest.Config, target *url.URL, input string) string

func remoteCommand(webSocket bool) tunnel {
	return func(t *testing.T, config *rest.Config, target *url.URL, input string) string {
		executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, target)
		if webSocket {
			executor, err = remotecommand.NewWebSocketExecutor(config, http.MethodGet, target.String())
		}
		must(t, err)
		var output strings.Builder
		must(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdin: strings.NewReader(input), Stdout: &output}))
		return output.String()
	}
}

func forwardedPort(webSocket bool) tunnel {
	return func(t *testing.T, config *rest.Config, target *url.URL, input string) string {
		transport, upgrader, err := clientspdy.RoundTripperFor(config)
		must(t, err)
		dialer := clientspdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
		if webSocket {
			dialer, err = portforward.NewSPDYOverWebsocketDialerForStreaming(target, config)
			must(t, err)
		}
		connection, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		must(t, err)
		defer connection.Close()
		open := func(streamType string) httpstream.Stream {
			headers := http.Header{}
			headers.Set(corev1.StreamType, streamType)
			stream, err := connection.CreateStream(headers)
			must(t, err)
			return stream
		}
		open(corev1.StreamTypeError)
		data := open(corev1.StreamTypeData)
		go func() {
			defer data.Close()
			fmt.Fprint(data, input)
		}()
		output, err := io.ReadAll(data)
		must(t, err)
		return string(output)
	}
}

// tailscale#7645: a proxy speaks HTTP/2 upstream, or only one of the two upgrade protocols.
func TestStreamsToPods(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pod := newEchoPod(t, c)
	pawl := startPawl(t, c.Endpoints(), clientCAFlag(t, c))
	certified := c.CA.Client("stream-user")
	grant(t, c, certified, allRights)
	input := strings.Repeat("there and back again\n", 10_000)

	const streams = "?container=main&stdin=true&stdout=true"
	for name, test := range map[string]struct {
		subresource string
		tunnel      tunnel
	}{
		"exec by SPDY":              {"/exec" + streams + "&command=cat", remoteCommand(false)},
		"exec by WebSocket":         {"/exec" + streams + "&command=cat", remoteCommand(true)},
		"attach by SPDY":            {"/attach" + streams, remoteCommand(false)},
		"attach by WebSocket":       {"/attach" + streams, remoteCommand(true)},
		"port-forward by SPDY":      {"/portforward", forwardedPort(false)},
		"port-forward by WebSocket": {"/portforward", forwardedPort(true)},
	} {
		for credential, as := range map[string]cluster.Credential{"a token": cluster.Admin, "the owner token": pawl.Owner, "a certificate": certified} {
			t.Run(name+" with "+credential, func(t *testing.T) {
				target, err := url.Parse(pawl.URL + pod + test.subresource)
				must(t, err)
				if output := test.tunnel(t, pawl.Config(as), target, input); output != input {
					t.Errorf("sent %d bytes, and %d others came back", len(input), len(output))
				}
			})
		}
	}

	t.Run("a followed log arrives line by line", func(t *testing.T) {
		response, err := connect(t, pawl.Endpoint, cluster.Admin).open(t.Context(), rawRequest{path: pod + "/log?container=main&follow=true"})
		must(t, err)
		defer response.Body.Close()
		if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "the first line\n" {
			t.Errorf("got %q (%v)", line, err)
		}
	})

	for name, refusal := range map[string]struct {
		token, container string
		code             int
	}{
		"the apiserver": {newUser(t, c).Token, "main", http.StatusForbidden},
		"the kubelet":   {pawl.Owner.Token, "broken", http.StatusBadRequest},
	} {
		t.Run("an upgrade that "+name+" refuses leaves no tunnel", func(t *testing.T) {
			exchange := dialHTTP1(t, pawl.Endpoint)
			response, err := exchange("POST " + pod + "/exec?command=cat&stdout=true&container=" + refusal.container + " HTTP/1.1\r\nHost: localhost\r\n" +
				"Authorization: Bearer " + refusal.token + "\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nContent-Length: 0\r\n\r\n")
			must(t, err)
			if response.code != refusal.code {
				t.Fatalf("got %s, want %d", response, refusal.code)
			}
			// Only pawl knows the owner token. A closed connection is no tunnel either.
			response, err = exchange("GET " + pod + " HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + pawl.Owner.Token + "\r\n\r\n")
			if errors.Is(err, os.ErrDeadlineExceeded) || err == nil && (response.code != http.StatusOK || response.header.Get("Pawl-Read") == "") {
				t.Errorf("the next request got %s (%v), which is not pawl's answer", response, err)
			}
		})
	}
}

// dialHTTP1 opens one connection, and returns a function that sends it any text and reads a response.
func dialHTTP1(t *testing.T, to cluster.Endpoint) func(request string) (rawAnswer, error) {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(to.CA)
	connection, err := tls.Dial("tcp", to.Addr(), &tls.Config{RootCAs: roots})
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	must(t, connection.SetDeadline(time.Now().Add(30*time.Second)))
	responses := bufio.NewReader(connection)
	return func(request string) (rawAnswer, error) {
		if _, err := io.WriteString(connection, request); err != nil {
			return rawAnswer{}, err
		}
		response, err := http.ReadResponse(responses, nil)
		if err != nil {
			return rawAnswer{}, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return rawAnswer{code: response.StatusCode, header: response.Header, body: body}, err
	}
}
