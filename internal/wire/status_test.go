package wire_test

import (
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestStatusIsWrittenAsAsked(t *testing.T) {
	status := apierrors.NewTooManyRequests("busy", 3).ErrStatus
	want := status
	want.APIVersion, want.Kind = "v1", "Status"
	for accept, contentType := range map[string]string{
		"":          runtime.ContentTypeJSON,
		"*/*":       runtime.ContentTypeJSON,
		"text/html": runtime.ContentTypeJSON,
		"application/json;as=Table;v=v1;g=meta.k8s.io,application/yaml": runtime.ContentTypeJSON,
		"application/vnd.kubernetes.protobuf, */*":                      runtime.ContentTypeProtobuf,
		"application/vnd.kubernetes.protobuf,application/json":          runtime.ContentTypeProtobuf,
		"application/yaml":                        runtime.ContentTypeYAML,
		"application/json;q=0.9,application/cbor": runtime.ContentTypeCBOR,
	} {
		w := httptest.NewRecorder()
		wire.WriteStatus(w, accept, &status)
		equal(t, contentType, w.Header().Get("Content-Type"))
		equal(t, "3", w.Header().Get("Retry-After"))
		equal(t, 429, w.Code)
		var got metav1.Status
		if contentType == runtime.ContentTypeCBOR {
			must(t, direct.Unmarshal(w.Body.Bytes(), &got))
		} else {
			must(t, runtime.DecodeInto(codecs.UniversalDeserializer(), w.Body.Bytes(), &got))
		}
		equal(t, want, got)
	}
}

func TestStatusMatchesApimachinery(t *testing.T) {
	status := apierrors.NewResourceExpired("too old").ErrStatus
	status.ResourceVersion = "8"
	for _, e := range encodings {
		object := wire.EncodeStatus(e, &status)
		equal(t, standalone(t, e, &status), object)
		got, err := wire.DecodeStatus(e, object)
		must(t, err)
		equal(t, status.Message, got.Message)
		_, meta, err := wire.Inspect(e, object)
		must(t, err)
		equal(t, wire.Meta{}, meta)
		if _, err := wire.DecodeStatus(e, standalone(t, e, newPod("a", "", 0))); err == nil {
			t.Errorf("%v: a pod decoded as a Status", e)
		}
	}
}

func TestEncodingOf(t *testing.T) {
	for _, e := range encodings {
		equal(t, e, wire.EncodingOf(e.WatchContentType()))
	}
	equal(t, wire.JSON, wire.EncodingOf("Application/JSON ; charset=utf-8"))
	equal(t, wire.Unknown, wire.EncodingOf("application/yaml"))
}
