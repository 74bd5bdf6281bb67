package admin

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const reviewTimeout = 10 * time.Second

// Why Backend.Authorize refuses.
var (
	ErrUnauthenticated = errors.New("the token is not valid")
	ErrForbidden       = errors.New("the token lacks the right")
)

// Right is a verb on a non-resource URL, as RBAC grants it.
type Right struct {
	Verb, Path string
}

var (
	readRight = Right{Verb: "get", Path: "/pawl/status"}
	// Not "get": read-only roles often allow that on every non-resource URL.
	adminRight = Right{Verb: "post", Path: "/pawl/admin"}
)

// openServices need no token.
var openServices = map[string]bool{
	healthpb.Health_ServiceDesc.ServiceName:    true,
	"grpc.reflection.v1.ServerReflection":      true,
	"grpc.reflection.v1alpha.ServerReflection": true,
}

// rightFor asks for the greater right wherever it is not told otherwise.
func rightFor(method string) Right {
	switch method {
	case pawlv1.StatusService_GetStatus_FullMethodName,
		pawlv1.StatusService_ListSessions_FullMethodName,
		pawlv1.StatusService_GetReport_FullMethodName,
		pawlv1.StatusService_WatchEvents_FullMethodName,
		pawlv1.StatusService_ListIncidents_FullMethodName,
		pawlv1.StatusService_GetIncident_FullMethodName:
		return readRight
	}
	return adminRight
}

type callerKey struct{}

type caller struct{ user, token string }

// callerOf is whom authorize let in.
func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

func (s *service) authorize(ctx context.Context) (context.Context, error) {
	token, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil || token == "" {
		return nil, status.Error(codes.Unauthenticated, `this call needs a token; send "authorization: Bearer TOKEN"`)
	}
	if !confidential(ctx) {
		return nil, status.Error(codes.Unauthenticated, "a token counts only over TLS or loopback; connect with TLS, and replace this token")
	}
	method, _ := grpc.Method(ctx)
	right := rightFor(method)
	review, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	user, err := s.backend.Authorize(review, token, right)
	switch {
	case err == nil:
		return context.WithValue(ctx, callerKey{}, caller{user: user, token: token}), nil
	case errors.Is(err, ErrUnauthenticated):
		return nil, status.Error(codes.Unauthenticated, "the token is neither pawl's owner token nor one that the cluster accepts")
	case errors.Is(err, ErrForbidden):
		return nil, status.Errorf(codes.PermissionDenied, "this call needs %q on the non-resource URL %s; grant it with a ClusterRole, or use the owner token",
			right.Verb, right.Path)
	}
	// The cause names upstreams, and the caller is still a stranger.
	s.log.Warn("cannot review a gRPC call's token", "error", err)
	return nil, status.Error(codes.Unavailable, "no apiserver could check the token; try again, or use the owner token")
}

// confidential reports whether the call could not have been overheard.
func confidential(ctx context.Context) bool {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	_, encrypted := p.AuthInfo.(credentials.TLSInfo)
	addr, ok := p.Addr.(*net.TCPAddr)
	return encrypted || ok && addr.IP.IsLoopback()
}
