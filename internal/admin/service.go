package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxPageBytes keeps a page within the 4 MiB that gRPC clients take by default.
	maxPageBytes = 2 << 20
	pageMark     = "after:"

	maxUserBytes = 1024
	maxUserModes = 1000
)

// service is pawl.v1.StatusService.
type service struct {
	pawlv1.UnimplementedStatusServiceServer

	backend   Backend
	incidents Incidents
	manifests manifests.Store
	events    *Events
	log       *slog.Logger
	// accounts holds a place for each account that is being checked against storage.
	accounts chan struct{}
}

func invalid(field, problem string, args ...any) error {
	return status.Error(codes.InvalidArgument, field+": "+fmt.Sprintf(problem, args...))
}

func (s *service) GetStatus(context.Context, *pawlv1.GetStatusRequest) (*pawlv1.GetStatusResponse, error) {
	return s.backend.Status(), nil
}

func (s *service) GetReport(_ context.Context, request *pawlv1.GetReportRequest) (*pawlv1.GetReportResponse, error) {
	since, err := ReportStart(request)
	if err != nil {
		return nil, err
	}
	return &pawlv1.GetReportResponse{Report: s.backend.Report(since)}, nil
}

// ReportStart returns the moment from which a report is asked for, or zero.
func ReportStart(request *pawlv1.GetReportRequest) (time.Time, error) {
	switch since := request.GetSince(); {
	case since == nil:
		return time.Time{}, nil
	case since.AsDuration() <= 0:
		return time.Time{}, invalid("since", "must be above 0")
	default:
		return time.Now().Add(-since.AsDuration()), nil
	}
}

func (s *service) ListSessions(_ context.Context, request *pawlv1.ListSessionsRequest) (*pawlv1.ListSessionsResponse, error) {
	if request.GetPageSize() < 0 {
		return nil, invalid("page_size", "must not be negative")
	}
	size := min(int(cmp.Or(request.GetPageSize(), defaultPageSize)), maxPageSize)
	after, err := parsePageToken(request.GetPageToken())
	if err != nil {
		return nil, err
	}
	page, bytes := &pawlv1.ListSessionsResponse{}, 0
	for _, session := range s.backend.Sessions() {
		if session.GetUser() <= after || !strings.Contains(session.GetUser(), request.GetUser()) ||
			!strings.Contains(session.GetUserAgent(), request.GetUserAgent()) {
			continue
		}
		if n := len(page.Sessions); n == size || bytes > maxPageBytes {
			// A name and not a position, so that sessions that come and go make no page skip or repeat another.
			page.NextPageToken = base64.RawURLEncoding.EncodeToString([]byte(pageMark + page.Sessions[n-1].GetUser()))
			break
		}
		page.Sessions = append(page.Sessions, session)
		bytes += proto.Size(session)
	}
	return page, nil
}

func parsePageToken(token string) (after string, err error) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	after, marked := strings.CutPrefix(string(decoded), pageMark)
	if token != "" && (err != nil || !marked) {
		return "", invalid("page_token", "is not the next_page_token of a page")
	}
	return after, nil
}

func (s *service) SetMode(ctx context.Context, request *pawlv1.SetModeRequest) (*pawlv1.SetModeResponse, error) {
	if err := s.checkSetMode(request); err != nil {
		return nil, err
	}
	user, by := request.GetUser(), callerOf(ctx).user
	s.backend.SetMode(user, request.GetMode())

	mode := "the default"
	if !request.GetInherit() {
		mode = strings.ToLower(strings.TrimPrefix(request.GetMode().String(), "MODE_"))
	}
	s.log.Info("the mode was changed", "mode", mode, "user", user, "by", by)
	s.events.Publish(&pawlv1.Event{
		Type: "ModeChanged", User: user,
		Message: fmt.Sprintf("%s set the mode of %s to %s", by, cmp.Or(user, "everyone"), mode),
	})
	now := s.backend.Status()
	return &pawlv1.SetModeResponse{Mode: now.GetMode(), UserModes: now.GetUserModes()}, nil
}

func (s *service) checkSetMode(request *pawlv1.SetModeRequest) error {
	mode, user := request.GetMode(), request.GetUser()
	switch {
	case len(user) > maxUserBytes:
		return invalid("user", "is longer than %d bytes", maxUserBytes)
	case request.GetInherit() && user == "":
		return invalid("user", "is required with inherit")
	case request.GetInherit() && mode != pawlv1.Mode_MODE_UNSPECIFIED:
		return invalid("mode", "must not be set with inherit")
	case request.GetInherit():
		return nil
	case mode != pawlv1.Mode_MODE_ENFORCE && mode != pawlv1.Mode_MODE_OBSERVE:
		return invalid("mode", "must be MODE_ENFORCE or MODE_OBSERVE")
	}
	own := s.backend.Status().GetUserModes()
	isNew := !slices.ContainsFunc(own, func(m *pawlv1.UserMode) bool { return m.GetUser() == user })
	if user != "" && isNew && len(own) >= maxUserModes {
		return status.Errorf(codes.ResourceExhausted, "%d users already have a mode of their own; let some inherit the default", maxUserModes)
	}
	return nil
}
