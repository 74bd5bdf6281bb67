package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func TestEveryCallNeedsItsRight(t *testing.T) {
	f := start(t)
	changes := []string{"SetMode", "ExportManifests", "AcknowledgeIncident", "ReleaseIncident"}
	for _, method := range pawlv1.StatusService_ServiceDesc.Methods {
		refusals := map[string]codes.Code{
			"": codes.Unauthenticated, "wrong": codes.Unauthenticated, "nobody": codes.PermissionDenied, "outage": codes.Unavailable,
		}
		call := func(token string) error {
			return f.encrypted.Invoke(as(t, token), "/pawl.v1.StatusService/"+method.MethodName, &emptypb.Empty{}, &emptypb.Empty{})
		}
		for token, code := range refusals {
			wantStatus(t, call(token), code, "")
		}
		if refused := status.Code(call("reader")) == codes.PermissionDenied; refused != slices.Contains(changes, method.MethodName) {
			t.Errorf("%s: a reader is refused: %v", method.MethodName, refused)
		}
	}
	wantStatus(t, errorOf(must(f.WatchEvents(as(t, ""), nil)).Recv()), codes.Unauthenticated, "needs a token")
	wantStatus(t, errorOf(must(f.WatchEvents(as(t, "nobody"), nil)).Recv()), codes.PermissionDenied, "/pawl/status")
}

func TestPlainTextFromAfarServesHealthButTakesNoToken(t *testing.T) {
	f := start(t)
	wantStatus(t, errorOf(healthpb.NewHealthClient(f.plain).Check(t.Context(), nil)), codes.OK, "")
	wantStatus(t, errorOf(pawlv1.NewStatusServiceClient(f.plain).GetStatus(as(t, "owner"), nil)), codes.Unauthenticated, "TLS or loopback")
}

func TestHealthFollowsTheBackendAndEndsNotServing(t *testing.T) {
	f := start(t)
	client := healthpb.NewHealthClient(f.plain)
	watch := must(client.Watch(t.Context(), nil))
	next := func(want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		if got := must(watch.Recv()).GetStatus(); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	next(healthpb.HealthCheckResponse_NOT_SERVING)
	f.backend.healthy.Store(true)
	next(healthpb.HealthCheckResponse_SERVING)
	wantStatus(t, errorOf(client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "other"})), codes.NotFound, "")
	f.stop()
	next(healthpb.HealthCheckResponse_NOT_SERVING)
}

func TestAnInvalidRequestNamesItsField(t *testing.T) {
	f := start(t)
	ctx := as(t, "owner")
	const observe = pawlv1.Mode_MODE_OBSERVE
	for _, tc := range []struct {
		field string
		err   error
	}{
		{"page_size", errorOf(f.ListSessions(ctx, &pawlv1.ListSessionsRequest{PageSize: -1}))},
		{"page_token", errorOf(f.ListSessions(ctx, &pawlv1.ListSessionsRequest{PageToken: "YWJj"}))},
		{"id", errorOf(f.GetIncident(ctx, nil))},
		{"id", errorOf(f.ExportManifests(ctx, nil))},
		{"id", errorOf(f.AcknowledgeIncident(ctx, nil))},
		{"mode", errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{}))},
		{"mode", errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{Mode: 9}))},
		{"mode", errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{Mode: observe, User: "a", Inherit: true}))},
		{"user", errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{Inherit: true}))},
		{"user", errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{Mode: observe, User: strings.Repeat("a", maxUserBytes+1)}))},
	} {
		wantStatus(t, tc.err, codes.InvalidArgument, tc.field+": ")
	}
	wantStatus(t, errorOf(f.AcknowledgeIncident(ctx, &pawlv1.AcknowledgeIncidentRequest{Id: 7})), codes.NotFound, "no such incident")
	wantStatus(t, errorOf(f.SetMode(ctx, &pawlv1.SetModeRequest{User: strings.Repeat("a", maxRequestBytes)})), codes.ResourceExhausted, "")
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	f := start(t)
	wantStatus(t, errorOf(f.ListSessions(as(t, "owner"), nil)), codes.Internal, "its log")
	wantStatus(t, errorOf(f.GetStatus(as(t, "owner"), nil)), codes.OK, "")
}

func TestSessionsAreFilteredAndPaged(t *testing.T) {
	var sessions []*pawlv1.Session
	for i := range 30 {
		sessions = append(sessions, &pawlv1.Session{User: fmt.Sprintf("user-%02d", i), UserAgent: fmt.Sprintf("agent/%d", i%2)})
	}
	f := start(t, sessions...)
	var pages []string
	for request := (&pawlv1.ListSessionsRequest{User: "r-1", UserAgent: "t/0", PageSize: 2}); ; {
		page := must(f.ListSessions(as(t, "reader"), request))
		pages = append(pages, "")
		for _, s := range page.GetSessions() {
			pages[len(pages)-1] += s.GetUser() + " "
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			break
		}
	}
	if want := []string{"user-10 user-12 ", "user-14 user-16 ", "user-18 "}; !slices.Equal(pages, want) {
		t.Errorf("got %q, want %q", pages, want)
	}
}

func TestAUserAgentThatIsNotUTF8BreaksNoCall(t *testing.T) {
	f := start(t, &pawlv1.Session{User: "a", UserAgent: "caf\xe9"})
	if got := must(f.ListSessions(as(t, "owner"), nil)).GetSessions()[0].GetUserAgent(); got != "caf\uFFFD" {
		t.Errorf("got %q", got)
	}
}
