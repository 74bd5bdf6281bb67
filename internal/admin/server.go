// Package admin serves pawl's gRPC API, its health service and reflection, on one port that takes both TLS and plain text.
package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const (
	maxRequestBytes  = 64 << 10
	maxHeaderBytes   = 64 << 10
	maxStreams       = 64 // On one connection.
	handshakeTimeout = 10 * time.Second
	pingAfter        = time.Minute
	// stopGrace is for the last messages of open streams.
	stopGrace = 500 * time.Millisecond
)

// Backend is the running proxy. Only what takes a context may wait for an apiserver.
type Backend interface {
	// Authorize names the token's user if it has the right. It wraps ErrUnauthenticated or ErrForbidden if it has not;
	// any other error means that nobody could say.
	Authorize(ctx context.Context, token string, right Right) (user string, err error)
	// MayGet reports whether the user of an authorized token may get an object.
	MayGet(ctx context.Context, token string, object manifests.Object) (bool, error)
	// Inspect reads a domain's present state for the user of an authorized token.
	Inspect(domain, token string) Inspection
	// OldProcesses are those that an incident still limits.
	OldProcesses(ctx context.Context, incident uint64) []*pawlv1.OldProcess
	// Health says for each health service name whether it is serving.
	Health() map[string]bool
	Status() *pawlv1.GetStatusResponse
	// Sessions are ordered by user.
	Sessions() []*pawlv1.Session
	// Report covers the time since a moment, which may be zero.
	Report(since time.Time) *pawlv1.Report
	// SetMode sets the default mode if user is empty. MODE_UNSPECIFIED takes a user's own mode away.
	SetMode(user string, mode pawlv1.Mode)
}

// Options are all required, except Tracing.
type Options struct {
	Backend   Backend
	Incidents Incidents
	Manifests manifests.Store
	Events    *Events
	TLS       *tls.Config
	Tracing   stats.Handler
	Log       *slog.Logger
}

// Server is the gRPC server.
type Server struct {
	grpc    *grpc.Server
	service *service
	health  *healthService
}

// New returns a server that is not yet serving.
func New(o Options) *Server {
	s := &Server{
		service: &service{
			backend: o.Backend, incidents: o.Incidents, manifests: o.Manifests, events: o.Events, log: o.Log,
			accounts: make(chan struct{}, concurrentAccounts),
		},
		health: newHealthService(o.Backend),
	}
	options := append(s.middleware(o.Log),
		grpc.Creds(newOptionalTLS(o.TLS)),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter}),
		grpc.WaitForHandlers(true),
	)
	if o.Tracing != nil {
		options = append(options, grpc.StatsHandler(o.Tracing))
	}
	s.grpc = grpc.NewServer(options...)
	pawlv1.RegisterStatusServiceServer(s.grpc, s.service)
	healthpb.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
	return s
}

func (s *Server) middleware(log *slog.Logger) []grpc.ServerOption {
	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		log.Log(ctx, slog.Level(level), message, fields...)
	})
	logged := []logging.Option{logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(logLevel)}
	recovered := recovery.WithRecoveryHandler(func(cause any) error {
		log.Error("a gRPC call panicked", "cause", cause, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "pawl failed on this call; its log has the cause")
	})
	guarded := selector.MatchFunc(func(_ context.Context, call interceptors.CallMeta) bool { return !openServices[call.Service] })
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(
			selector.UnaryServerInterceptor(logging.UnaryServerInterceptor(logger, logged...), guarded),
			recovery.UnaryServerInterceptor(recovered),
			selector.UnaryServerInterceptor(auth.UnaryServerInterceptor(s.service.authorize), guarded),
			repairReplies,
		),
		grpc.ChainStreamInterceptor(
			selector.StreamServerInterceptor(logging.StreamServerInterceptor(logger, logged...), guarded),
			recovery.StreamServerInterceptor(recovered),
			selector.StreamServerInterceptor(auth.StreamServerInterceptor(s.service.authorize), guarded),
		),
	}
}

// logLevel keeps routine calls out of the log, which a dashboard that polls would fill, and so would a stranger.
func logLevel(code codes.Code) logging.Level {
	if code == codes.OK || code == codes.Canceled || code == codes.Unauthenticated {
		return logging.LevelDebug
	}
	return logging.DefaultServerCodeToLevel(code)
}

// Serve answers on l until ctx ends, and closes it.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		s.health.follow(ctx)
		s.service.events.close()
		// Health watches and stalled streams do not end by themselves.
		force := time.AfterFunc(stopGrace, s.grpc.Stop)
		defer force.Stop()
		s.grpc.GracefulStop()
	})
	err := s.grpc.Serve(l)
	cancel()
	wg.Wait()
	if errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return err
}
