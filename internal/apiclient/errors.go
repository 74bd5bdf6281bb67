package apiclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxStatus bounds what is read of a failure's body.
const maxStatus = 64 << 10

// Answers that are not what a request asked for, and that asking again will not change.
var (
	ErrRefused  = errors.New("the credential may not read it")
	ErrAbsent   = errors.New("the object does not exist")
	ErrUnserved = errors.New("the resource is not served")
	ErrUnusable = errors.New("the resource does not answer as Kubernetes' do")
)

// An Error is an apiserver's answer other than success.
type Error struct {
	Code   int
	Status metav1.Status
	Link   *upstream.Link
}

func (e *Error) Error() string {
	return fmt.Sprintf("%d %s", e.Code, cmp.Or(e.Status.Message, http.StatusText(e.Code)))
}

// Unwrap returns one of the package's errors, or nil for a failure that may pass.
func (e *Error) Unwrap() error {
	switch e.Code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return ErrRefused
	case http.StatusNotFound:
		if e.Status.Details != nil && e.Status.Details.Name != "" {
			return ErrAbsent
		}
		return ErrUnserved
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusUnprocessableEntity:
		return ErrUnusable
	default:
		return nil
	}
}

// ErrorOf returns nil for a success. It reads and closes any other answer, and returns it as an *Error.
func ErrorOf(response *upstream.Response) error {
	if response.StatusCode/100 == 2 {
		return nil
	}
	defer response.Body.Close()
	failure := &Error{Code: response.StatusCode, Link: response.Link}
	// The code stands without a Status: an unknown path is answered in plain text.
	body, _ := io.ReadAll(io.LimitReader(response.Content(), maxStatus))
	if response.Encoding() != wire.Protobuf {
		_ = json.Unmarshal(body, &failure.Status)
	} else if status, err := wire.DecodeStatus(wire.Protobuf, body); err == nil {
		failure.Status = *status
	}
	return failure
}

// CodeOf returns the HTTP status of an error that is an answer, or 0.
func CodeOf(err error) int {
	if answer, ok := errors.AsType[*Error](err); ok {
		return answer.Code
	}
	return 0
}
