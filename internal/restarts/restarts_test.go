package restarts

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

func TestALookWaitsForASlowAnswerUnlessPawlIsThrottled(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(3 * briefly)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"metadata": {"uid": "1"}}`))
	}))
	defer server.Close()
	pool, err := upstream.New(upstream.Options{Cluster: &rest.Config{Host: server.URL}, URLs: []string{server.URL}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	for _, throttled := range []bool{false, true} {
		finder := NewFinder(pool, process.NewTable(process.One{}), func(schema.GroupResource) bool { return throttled })
		if learnt := finder.Look(t.Context(), ledger.Pod{Namespace: "default", Name: "a", UID: "1"}); learnt == throttled {
			t.Errorf("with throttled %t, the look returns %t", throttled, learnt)
		}
	}
}
