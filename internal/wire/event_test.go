package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// thenIdle records the buffer that a reader would wait with once its stream falls silent.
type thenIdle struct{ waitsWith int }

func (r *thenIdle) Read(p []byte) (int, error) {
	r.waitsWith = cap(p)
	return 0, io.EOF
}

func TestEventComesAtOnceAndItsBufferIsReleased(t *testing.T) {
	for _, e := range encodings {
		var idle thenIdle
		frame := wire.AppendFrame(nil, e, watch.Added, standalone(t, e, newPod("a", strings.Repeat("x", 100<<10), 0)))
		events := wire.NewEventReader(io.MultiReader(bytes.NewReader(frame), &idle), e)
		_, err := events.Next()
		must(t, err)
		equal(t, 0, idle.waitsWith)
		_, _ = events.Next()
		equal(t, 512, idle.waitsWith)
	}
}

func TestCutEventIsAnError(t *testing.T) {
	for _, e := range encodings {
		frame := bytes.TrimSuffix(wire.AppendFrame(nil, e, watch.Added, standalone(t, e, newPod("a", "", 0))), []byte("\n"))
		for size := 1; size < len(frame); size++ {
			if _, err := wire.NewEventReader(bytes.NewReader(frame[:size]), e).Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("%v cut at %d: %v", e, size, err)
			}
		}
	}
}

func TestBookmarkDecodesAsItsType(t *testing.T) {
	for _, end := range []bool{false, true} {
		want := wire.Meta{ResourceVersion: "12", InitialEventsEnd: end}
		for _, e := range encodings {
			object, err := runtime.Decode(reference(e).Serializer, wire.Bookmark(e, podType, "12", end))
			must(t, err)
			equal(t, want, metaOf(object.(*corev1.Pod)))
		}
		_, got, err := wire.Inspect(wire.JSON, wire.Bookmark(wire.JSON, wire.Type{APIVersion: "meta.k8s.io/v1", Kind: "Table"}, "12", end))
		must(t, err)
		equal(t, want, got)
	}
}
