package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	timeouts "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/timeout"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/internal/telemetry"
)

// maxReplyBytes allows for an incident with the manifests of all that it lost.
const maxReplyBytes = 1 << 30

// route says how to reach one pawl's gRPC port.
type route struct {
	address string
	token   string
	// forceTLS is for a loopback address. Any other always gets TLS.
	forceTLS   bool
	ca         []byte
	serverName string
}

func (f *remoteFlags) connectToLocal(state localState) (targets, error) {
	var ts targets
	for _, record := range state.running {
		token, err := state.dir.OwnerToken()
		if err != nil {
			return nil, err
		}
		t, err := route{address: record.GRPC, token: cmp.Or(f.token, token), ca: []byte(record.CA), serverName: record.ServerName}.dial(f.timeout)
		if err != nil {
			ts.close()
			return nil, err
		}
		ts = append(ts, t)
	}
	return ts, nil
}

func (f *remoteFlags) connectToServer(ctx context.Context) (targets, error) {
	address, forceTLS := strings.CutPrefix(strings.TrimSuffix(f.server, "/"), "https://")
	r := route{address: strings.TrimPrefix(address, "http://"), forceTLS: forceTLS || f.caFile != ""}
	if _, _, err := net.SplitHostPort(r.address); err != nil {
		return nil, usageErrorf("--server %q is not of the form HOST:PORT; give pawl's --grpc-listen address, such as 127.0.0.1:6445", f.server)
	}
	var err error
	if f.state.stateDir != "" && f.state.cluster == (clusterFlags{}) {
		err = r.useStateDir(f.state.stateDir)
	} else {
		err = r.useKubeconfig(ctx, &f.state.cluster)
	}
	if f.token != "" {
		r.token, err = f.token, nil
	}
	if err == nil && f.caFile != "" {
		r.ca, err = readCA(f.caFile)
	}
	if err != nil {
		return nil, err
	}
	t, err := r.dial(f.timeout)
	return targets{t}, err
}

func (r *route) useStateDir(path string) error {
	dir, err := statedir.Existing(path)
	if err != nil {
		return fmt.Errorf("%w; name the one that pawl runs with", err)
	}
	if r.token, err = dir.OwnerToken(); err != nil {
		return err
	}
	ca, err := dir.CA()
	if err == nil {
		r.ca = ca.PEM()
	}
	return err
}

// useKubeconfig takes the kubeconfig's token, and its CA, which is pawl's if pawl wrote it.
func (r *route) useKubeconfig(ctx context.Context, cluster *clusterFlags) error {
	config, err := cluster.restConfig()
	if err != nil {
		return err
	}
	if r.ca = config.CAData; len(r.ca) == 0 {
		r.ca, _ = os.ReadFile(config.CAFile) // There may be none.
	}
	r.token, err = bearerToken(ctx, config)
	return err
}

// bearerToken lets client-go sign a request that goes nowhere, which covers tokens, token files and exec plugins alike.
func bearerToken(ctx context.Context, config *rest.Config) (string, error) {
	var sink headerSink
	signer, err := rest.HTTPWrappersForConfig(config, &sink)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody)
	if err != nil {
		return "", err
	}
	if _, err := signer.RoundTrip(request); err != nil {
		return "", fmt.Errorf("cannot get the kubeconfig's token: %w; log in again, or pass --token", err)
	}
	token, ok := strings.CutPrefix(sink.header.Get("Authorization"), "Bearer ")
	if !ok {
		return "", errors.New(`the kubeconfig's user has no token; pass --token with one from "kubectl create token"`)
	}
	return token, nil
}

type headerSink struct{ header http.Header }

func (s *headerSink) RoundTrip(r *http.Request) (*http.Response, error) {
	s.header = r.Header
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}

// dial connects at the first call. Calls that are not streams give up after timeout.
func (r route) dial(timeout time.Duration, options ...grpc.DialOption) (target, error) {
	conn, err := grpc.NewClient("passthrough:///"+r.address, append(options,
		grpc.WithTransportCredentials(r.transport()),
		grpc.WithPerRPCCredentials(bearer(r.token)),
		grpc.WithUnaryInterceptor(timeouts.UnaryClientInterceptor(timeout)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithUserAgent("pawl/"+telemetry.Version()))...)
	if err != nil {
		return target{}, fmt.Errorf("cannot connect to %s: %w", r.address, err)
	}
	return target{StatusServiceClient: pawlv1.NewStatusServiceClient(conn), name: r.address, conn: conn}, nil
}

func (r route) transport() credentials.TransportCredentials {
	host, _, _ := net.SplitHostPort(r.address)
	if !r.forceTLS && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		return insecure.NewCredentials()
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(r.ca)
	return credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: r.serverName})
}

// bearer is a token for every call.
type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + strings.TrimSpace(string(b))}, nil
}

// RequireTransportSecurity is false because route.transport uses plain text on loopback alone.
func (bearer) RequireTransportSecurity() bool { return false }
