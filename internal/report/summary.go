package report

import (
	"context"
	"time"

	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/session"
)

// bypassPatience is how long a command may run without a request before its user is told.
const bypassPatience = 30 * time.Second

// FollowCommand is for a pawl that serves one command, until ctx ends. It logs if the command does not come through pawl,
// and at the end what pawl prevented.
func (r *Reporter) FollowCommand(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(bypassPatience):
	}
	if !r.used.Load() {
		r.log.Warn("no request of the command has come through pawl. It must read KUBECONFIG, and not prefer a pod's service account. " +
			"For a context of another cluster or user, use: pawl run --context NAME")
	}
	<-ctx.Done()
	if prevented := r.prevented(); len(prevented) > 0 {
		r.log.Warn("pawl protected the command", prevented...)
	}
}

// prevented returns the names and values of the counts that are not 0.
func (r *Reporter) prevented() (counts []any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range []struct {
		name  string
		count uint64
	}{
		{"stalledWatchesMoved", r.moves[string(feed.Lagging)] + r.moves[string(feed.Silent)]},
		{"writesRefusedAfterRollback", r.refused.Load()},
		{"deposedWritesRefused", r.writes[session.DeposedWrite][session.Prevented].Load()},
		{"staleAcquisitionsHeld", r.writes[session.StaleAcquisition][session.Prevented].Load()},
		{"answersHeldForTheirEvent", r.writes[session.EarlyAnswer][session.Prevented].Load()},
	} {
		if c.count > 0 {
			counts = append(counts, c.name, c.count)
		}
	}
	return counts
}
