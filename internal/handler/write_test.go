package handler

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

func TestABodyIsHeldWholeOrStreamedOrRefused(t *testing.T) {
	for _, size := range []int{1, chunkSize, chunkSize + 1, limits.MaxHeldBody - 1, limits.MaxHeldBody + 1} {
		for _, stated := range []int64{int64(size), -1} {
			x, _ := exchangeOf(t, "POST /api/v1/namespaces")
			want, req := strings.Repeat("x", size), &upstream.Request{}
			x.r.Body, x.r.ContentLength = io.NopCloser(strings.NewReader(want)), stated
			err := x.readBody(req)
			got := req.Body
			if size > limits.MaxHeldBody {
				got, _ = io.ReadAll(req.Stream)
			}
			if err != nil || string(got) != want {
				t.Errorf("%d bytes, stated as %d: got %d and %v", size, stated, len(got), err)
			}
		}
	}
	x, _ := exchangeOf(t, "POST /api/v1/namespaces")
	x.r.Body, x.r.ContentLength = io.NopCloser(io.MultiReader(strings.NewReader("{}"), iotest.ErrReader(io.ErrUnexpectedEOF))), 10
	if x.readBody(&upstream.Request{}) == nil {
		t.Error("a body that was cut short counts as whole")
	}
}
