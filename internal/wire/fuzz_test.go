package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// fuzzPods runs check on pods made of arbitrary text, with a stream that arrives in arbitrary pieces.
func fuzzPods(f *testing.F, check func(*testing.T, wire.Encoding, []corev1.Pod, func([]byte) io.Reader)) {
	f.Add("web", "plain", uint8(0), uint16(4096))
	f.Add("", "", uint8(4), uint16(1))
	f.Add(`a"b\`, `\\"}{][,:`, uint8(9), uint16(0))
	f.Add("é<\u2028>", "line\nbreak\x00", uint8(14), uint16(6))
	f.Add("big", strings.Repeat(`x\"`, 30000), uint8(15), uint16(5000))
	f.Fuzz(func(t *testing.T, name, note string, flags uint8, piece uint16) {
		if !utf8.ValidString(name) || !utf8.ValidString(note) {
			return
		}
		var pods []corev1.Pod
		for i := range flags >> 2 & 3 {
			pods = append(pods, *newPod(name, note, flags+i))
		}
		for _, e := range encodings {
			check(t, e, pods, func(data []byte) io.Reader { return drip{bytes.NewReader(data), int(piece) + 1} })
		}
	})
}

func FuzzInspect(f *testing.F) {
	fuzzPods(f, func(t *testing.T, e wire.Encoding, pods []corev1.Pod, _ func([]byte) io.Reader) {
		for _, pod := range pods {
			kind, meta, err := wire.Inspect(e, encode(t, reference(e).Serializer, &pod))
			must(t, err)
			equal(t, podType, kind)
			equal(t, metaOf(&pod), meta)
		}
	})
}

func FuzzListReader(f *testing.F) {
	fuzzPods(f, func(t *testing.T, e wire.Encoding, pods []corev1.Pod, stream func([]byte) io.Reader) {
		list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "9", Continue: "more", RemainingItemCount: new(int64(3))}, Items: pods}
		want := listed{Head: wire.ListHead{Type: wire.Type{APIVersion: "v1", Kind: "PodList"}, ResourceVersion: "9", Continue: "more"}}
		for _, pod := range pods {
			want.Metas, want.Objects = append(want.Metas, metaOf(&pod)), append(want.Objects, string(standalone(t, e, &pod)))
		}
		for _, s := range []runtime.Serializer{reference(e).Serializer, reference(e).PrettySerializer} {
			if s != nil {
				got, err := readList(stream(encode(t, s, list)), e)
				must(t, err)
				equal(t, want, got)
			}
		}
	})
}

func FuzzEvents(f *testing.F) {
	fuzzPods(f, func(t *testing.T, e wire.Encoding, pods []corev1.Pod, stream func([]byte) io.Reader) {
		var theirs bytes.Buffer
		var ours []byte
		streaming := reference(e).StreamSerializer
		for _, pod := range pods {
			object := encode(t, reference(e).Serializer, &pod)
			message, err := runtime.Encode(streaming, &metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Raw: object}})
			must(t, err)
			equal(t, string(message), string(wire.AppendEvent(nil, e, watch.Modified, object)))
			_, err = streaming.NewFrameWriter(&theirs).Write(message)
			must(t, err)
			ours = wire.AppendFrame(ours, e, watch.Modified, object)
		}
		equal(t, theirs.String(), string(ours))

		events := wire.NewEventReader(stream(ours), e)
		for _, pod := range pods {
			event, err := events.Next()
			must(t, err)
			equal(t, string(standalone(t, e, &pod)), string(event.Object))
			event.Object = nil
			equal(t, wire.Event{Type: watch.Modified, Kind: podType, Meta: metaOf(&pod)}, event)
		}
		if _, err := events.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last event: %v", err)
		}
	})
}

// FuzzArbitraryBytes checks that nothing panics, and that whatever apimachinery can decode and
// encode again reads the same here.
func FuzzArbitraryBytes(f *testing.F) {
	pod := newPod("a", "b", 3)
	for _, e := range encodings {
		f.Add(standalone(f, e, pod))
		f.Add(standalone(f, e, &corev1.PodList{Items: []corev1.Pod{*pod}}))
		f.Add(wire.AppendFrame(nil, e, watch.Added, standalone(f, e, pod)))
		f.Add(wire.EncodeStatus(e, &metav1.Status{Code: 410}))
	}
	f.Add([]byte(table))
	f.Add([]byte(customList))
	f.Add([]byte("k8s\x00\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, e := range encodings {
			_, _, _ = wire.Inspect(e, data)
			_, _ = wire.DecodeStatus(e, data)
			_, _ = wire.AppendObject(nil, e, podType, data)
			_, _ = readList(bytes.NewReader(data), e)
			_, _ = wire.WithResourceVersion(e, data, "1")
			_, _ = wire.NodeName(e, data)
			_ = wire.Labels(e, data, func(_, _ []byte) {})
			events := wire.NewEventReader(bytes.NewReader(data), e)
			for err := error(nil); err == nil; {
				_, err = events.Next()
			}
			decoded, _ := runtime.Decode(reference(e).Serializer, data)
			if pod, ok := decoded.(*corev1.Pod); ok && utf8.Valid(data) && pod.DeletionTimestamp.IsZero() {
				pod.DeletionTimestamp = nil
				_, meta, err := wire.Inspect(e, standalone(t, e, pod))
				must(t, err)
				equal(t, metaOf(pod), meta)
			}
		}
	})
}
