package wire_test

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/pawl-proxy/pawl/internal/wire"
)

var (
	encodings = []wire.Encoding{wire.JSON, wire.Protobuf}
	podType   = wire.Type{APIVersion: "v1", Kind: "Pod"}
	codecs    = func() serializer.CodecFactory {
		scheme := runtime.NewScheme()
		utilruntime.Must(corev1.AddToScheme(scheme))
		return serializer.NewCodecFactory(scheme)
	}()
)

// reference returns apimachinery's own serializers, which the tests take as the truth.
func reference(e wire.Encoding) runtime.SerializerInfo {
	info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), e.ContentType())
	return info
}

func encode(t testing.TB, s runtime.Serializer, object runtime.Object) []byte {
	t.Helper()
	data, err := runtime.Encode(codecs.EncoderForVersion(s, corev1.SchemeGroupVersion), object)
	must(t, err)
	return data
}

func newPod(name, note string, flags uint8) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: "ns" + name, UID: types.UID("uid" + name), ResourceVersion: "7",
			Labels:          map[string]string{"app": name, "name": note},
			Annotations:     map[string]string{"resourceVersion": note, note: `"}]`},
			OwnerReferences: []metav1.OwnerReference{{Kind: "Owner", Name: "other", UID: "other"}},
		},
		Spec: corev1.PodSpec{NodeName: "node" + name, Containers: []corev1.Container{{Name: note}}},
	}
	if flags&1 != 0 {
		pod.DeletionTimestamp = new(metav1.Unix(1, 0))
	}
	if flags&2 != 0 {
		pod.Annotations[metav1.InitialEventsAnnotationKey] = "true"
	}
	return pod
}

func metaOf(o metav1.Object) wire.Meta {
	return wire.Meta{
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID()), ResourceVersion: o.GetResourceVersion(),
		Deleting:         o.GetDeletionTimestamp() != nil,
		InitialEventsEnd: o.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true",
	}
}

// drip gives a stream in pieces of at most size bytes.
type drip struct {
	r    io.Reader
	size int
}

func (d drip) Read(p []byte) (int, error) { return d.r.Read(p[:min(len(p), d.size)]) }

type listed struct {
	Head    wire.ListHead
	Metas   []wire.Meta
	Objects []string
}

func readList(r io.Reader, e wire.Encoding) (got listed, err error) {
	list := wire.NewListReader(r, e)
	for {
		item, err := list.Next()
		if got.Head = list.Head(); errors.Is(err, io.EOF) {
			return got, nil
		}
		if err != nil {
			return got, err
		}
		object, err := list.Object(item)
		if err != nil {
			return got, err
		}
		got.Metas, got.Objects = append(got.Metas, item.Meta), append(got.Objects, string(object))
	}
}

// standalone is what apimachinery puts in a watch event.
func standalone(t testing.TB, e wire.Encoding, object runtime.Object) []byte {
	t.Helper()
	data := encode(t, reference(e).Serializer, object)
	if e == wire.JSON {
		return bytes.TrimSpace(data)
	}
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, want, got T) {
	t.Helper()
	if reflect.DeepEqual(want, got) {
		return // cmp takes seconds over a large slice of bytes.
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
