package admin

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

const healthInterval = 250 * time.Millisecond

// healthService is gRPC's own, kept in step with the backend.
type healthService struct {
	*health.Server
	backend Backend

	mu    sync.Mutex
	known map[string]bool
}

func newHealthService(backend Backend) *healthService {
	h := &healthService{Server: health.NewServer(), backend: backend, known: map[string]bool{}}
	h.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	return h
}

// Check looks again first, so that it shows a change that its caller has just made.
func (h *healthService) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}

// follow keeps watchers informed until ctx ends, and then tells them that nothing is serving.
func (h *healthService) follow(ctx context.Context) {
	defer h.Shutdown()
	tick := time.NewTicker(healthInterval)
	defer tick.Stop()
	for {
		h.refresh()
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (h *healthService) refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.backend.Health()
	for name := range h.known {
		// A domain that has merged into another must not keep its last state.
		if _, ok := now[name]; !ok {
			delete(h.known, name)
			h.SetServingStatus(name, healthpb.HealthCheckResponse_SERVICE_UNKNOWN)
		}
	}
	for name, serving := range now {
		if was, ok := h.known[name]; ok && was == serving {
			continue
		}
		h.known[name] = serving
		state := healthpb.HealthCheckResponse_NOT_SERVING
		if serving {
			state = healthpb.HealthCheckResponse_SERVING
		}
		h.SetServingStatus(name, state)
	}
}
