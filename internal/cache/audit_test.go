package cache

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/endpoints/request"
)

func TestAUserAgentStaysTextInTheAuditLog(t *testing.T) {
	var out strings.Builder
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/pods", http.NoBody)
	r.Header.Set("User-Agent", "a\u009b\u202eb")
	_, err := (&AuditLog{out: keepOpen{&out}}).Record(Audited{Request: r, Info: &request.RequestInfo{}})
	must(t, err)
	equal(t, true, strings.Contains(out.String(), `"userAgent":"a\u009b\u202eb"`))
}
