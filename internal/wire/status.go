package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/munnerz/goautoneg"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"sigs.k8s.io/yaml"
)

// WriteStatus answers with s, in the media type that the Accept header asks for, or else JSON.
func WriteStatus(w http.ResponseWriter, accept string, s *metav1.Status) {
	contentType, body := negotiateStatus(accept, s)
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-cache, private")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	if s.Details != nil && s.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(s.Details.RetryAfterSeconds)))
	}
	code := int(s.Code)
	if code < http.StatusOK || code > 599 {
		code = http.StatusInternalServerError
	}
	w.WriteHeader(code)
	_, _ = w.Write(body) // the client has gone
}

func negotiateStatus(accept string, s *metav1.Status) (contentType string, body []byte) {
	contentType = goautoneg.Negotiate(accept, []string{
		runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, runtime.ContentTypeYAML, runtime.ContentTypeCBOR,
	})
	switch contentType {
	case runtime.ContentTypeProtobuf:
		return contentType, EncodeStatus(Protobuf, s)
	case runtime.ContentTypeYAML:
		if body, err := yaml.Marshal(typed(s)); err == nil {
			return contentType, body
		}
	case runtime.ContentTypeCBOR:
		var buf bytes.Buffer
		if cbor.NewSerializer(nil, nil).Encode(typed(s), &buf) == nil {
			return contentType, buf.Bytes()
		}
	}
	return runtime.ContentTypeJSON, append(EncodeStatus(JSON, s), '\n')
}

func typed(s *metav1.Status) *metav1.Status {
	status := *s
	status.APIVersion, status.Kind = statusType.APIVersion, statusType.Kind
	return &status
}

// EncodeStatus returns s as a standalone object.
func EncodeStatus(e Encoding, s *metav1.Status) []byte {
	// A Status holds only strings and integers, which always marshal.
	if e == Protobuf {
		raw, _ := s.Marshal()
		return appendEnvelope(nil, statusType, raw)
	}
	object, _ := json.Marshal(typed(s))
	return object
}

// DecodeStatus decodes a standalone Status. Any other kind is an error.
func DecodeStatus(e Encoding, object []byte) (*metav1.Status, error) {
	t, _, err := Inspect(e, object)
	if err != nil {
		return nil, err
	}
	if t.Kind != statusType.Kind {
		return nil, fmt.Errorf("expected a Status, got kind %q", t.Kind)
	}
	var status metav1.Status
	if e == Protobuf {
		_, raw := new(parser).unwrap(object)
		err = status.Unmarshal(raw)
	} else {
		err = json.Unmarshal(object, &status)
	}
	if err != nil {
		return nil, malformed(err.Error())
	}
	return typed(&status), nil
}

// Retryable returns a 503 that clients try again. It is never for a write that may have been processed.
func Retryable(message string) error {
	err := apierrors.NewServiceUnavailable("pawl: " + message)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}
