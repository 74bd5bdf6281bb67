package cli

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// streamManifests gives each message of an export to use, from a pawl that runs or has stopped.
func (f *exportFlags) streamManifests(ctx context.Context, l located, use func(*pawlv1.StreamManifestsResponse) error) error {
	request := &pawlv1.StreamManifestsRequest{Id: l.GetId(), All: f.all, Step: f.step}
	if stopped, ok := l.at.StatusServiceClient.(stoppedPawl); ok {
		incident, err := stopped.incident(ctx, l.GetId())
		if err != nil {
			return err
		}
		// Whoever can read the state directory is the owner.
		return admin.StreamManifests(ctx, manifests.In(filepath.Dir(stopped.path)), incident, request, nil, use)
	}
	streaming, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The timeout is for each message, and does not run while a slow reader holds up the output.
	silence := time.AfterFunc(f.remote.timeout, func() { cancel(status.Error(codes.DeadlineExceeded, "")) })
	defer silence.Stop()
	stream, err := l.at.StreamManifests(streaming, request)
	for err == nil {
		var message *pawlv1.StreamManifestsResponse
		if message, err = stream.Recv(); err == nil {
			silence.Stop()
			if err := use(message); err != nil {
				return err
			}
			silence.Reset(f.remote.timeout)
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case status.Code(err) == codes.Unimplemented && !f.all && f.step == 0:
		return exportFromOlderPawl(ctx, l, use)
	case streaming.Err() != nil:
		err = context.Cause(streaming)
	}
	return l.at.explain(err)
}

// exportFromOlderPawl asks a pawl that cannot stream. Each of its warnings is of something missing.
func exportFromOlderPawl(ctx context.Context, l located, use func(*pawlv1.StreamManifestsResponse) error) error {
	response, err := l.at.ExportManifests(ctx, &pawlv1.ExportManifestsRequest{Id: l.GetId()})
	if err != nil {
		return l.at.explain(err)
	}
	for _, manifest := range response.GetManifests() {
		if err := use(&pawlv1.StreamManifestsResponse{Manifest: []byte(manifest)}); err != nil {
			return err
		}
	}
	return use(&pawlv1.StreamManifestsResponse{Summary: &pawlv1.ManifestsSummary{Lacks: response.GetWarnings()}})
}
