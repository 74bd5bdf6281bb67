package cli

import (
	"context"
	"path/filepath"

	"google.golang.org/grpc"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// ExportManifests leaves nothing out: whoever can read the state directory is the owner.
func (s stoppedPawl) ExportManifests(
	ctx context.Context, request *pawlv1.ExportManifestsRequest, _ ...grpc.CallOption,
) (*pawlv1.ExportManifestsResponse, error) {
	incident, err := s.incident(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return admin.Export(ctx, manifests.In(filepath.Dir(s.path)), incident, func(context.Context, manifests.Object) (bool, error) { return true, nil })
}
