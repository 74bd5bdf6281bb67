package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"k8s.io/client-go/util/cert"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/serving"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fakeBackend knows the tokens "owner", "reader" and "nobody", and cannot check "outage".
type fakeBackend struct {
	Backend

	sessions []*pawlv1.Session
	healthy  atomic.Bool
	revoked  atomic.Bool
}

func (b *fakeBackend) Authorize(_ context.Context, token string, right Right) (string, error) {
	switch {
	case token == "owner", token == "reader" && right == readRight && !b.revoked.Load():
		return token, nil
	case token == "reader", token == "nobody":
		return "", ErrForbidden
	case token == "outage":
		return "", errors.New("no upstream")
	}
	return "", ErrUnauthenticated
}

func (b *fakeBackend) Health() map[string]bool           { return map[string]bool{"": b.healthy.Load()} }
func (b *fakeBackend) Status() *pawlv1.GetStatusResponse { return &pawlv1.GetStatusResponse{} }
func (b *fakeBackend) SetMode(string, pawlv1.Mode)       {}

func (b *fakeBackend) Sessions() []*pawlv1.Session {
	if b.sessions == nil {
		panic("a fault in the backend")
	}
	return b.sessions
}

type noIncidents struct{}

func (noIncidents) Incidents() []ledger.Incident { return nil }

func (noIncidents) Incident(_ context.Context, id uint64) (ledger.Incident, error) {
	return ledger.Find(nil, id)
}

func (noIncidents) Release(context.Context, uint64, string) (ledger.Incident, error) {
	return ledger.Incident{}, ledger.ErrUnknownIncident
}

func (noIncidents) Acknowledge(context.Context, uint64, ledger.Ack) (ledger.Incident, []string, error) {
	return ledger.Incident{}, nil, ledger.ErrUnknownIncident
}

// fixture is a server on a listener in memory, whose clients are therefore not on loopback.
type fixture struct {
	pawlv1.StatusServiceClient
	backend          *fakeBackend
	events           *Events
	encrypted, plain *grpc.ClientConn
	stop             func()
}

func start(t *testing.T, sessions ...*pawlv1.Session) *fixture {
	t.Helper()
	certificates := must(serving.New(serving.Options{Dir: must(statedir.Open(t.TempDir()))}))
	f := &fixture{backend: &fakeBackend{sessions: sessions}, events: &Events{}}
	server := New(Options{Backend: f.backend, Incidents: noIncidents{}, Events: f.events, TLS: certificates.Config(), Log: slog.New(slog.DiscardHandler)})
	listener := bufconn.Listen(1 << 16)
	ctx, cancel := context.WithCancel(t.Context())
	var served sync.WaitGroup
	served.Go(func() {
		if err := server.Serve(ctx, listener); err != nil {
			t.Error(err)
		}
	})
	f.stop = func() { cancel(); served.Wait() }
	t.Cleanup(f.stop)

	dial := func(transport credentials.TransportCredentials) *grpc.ClientConn {
		conn := must(grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(transport),
			grpc.WithStaticStreamWindowSize(1<<16),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	f.plain = dial(insecure.NewCredentials())
	f.encrypted = dial(credentials.NewTLS(&tls.Config{RootCAs: must(cert.NewPoolFromBytes(certificates.CA()))}))
	f.StatusServiceClient = pawlv1.NewStatusServiceClient(f.encrypted)
	return f
}

func as(t *testing.T, token string) context.Context {
	if token == "" {
		return t.Context()
	}
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
}

func wantStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func errorOf[T any](_ T, err error) error { return err }
