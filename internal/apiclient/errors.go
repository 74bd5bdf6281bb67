package apiclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/upstream"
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

func (e *Error) Error() string { return fmt.Sprintf("%d %s", e.Code, e.Status.Message) }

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

// errorOf reads and closes an answer.
func errorOf(response *upstream.Response) *Error {
	defer response.Body.Close()
	failure := &Error{Code: response.StatusCode, Link: response.Link}
	_ = json.NewDecoder(io.LimitReader(response.Content(), maxStatus)).Decode(&failure.Status) // An unknown path is answered in plain text.
	return failure
}

// CodeOf returns the HTTP status of an error that is an answer, or 0.
func CodeOf(err error) int {
	if answer, ok := errors.AsType[*Error](err); ok {
		return answer.Code
	}
	return 0
}

// LinkOf returns the link of an error that is an answer, or nil.
func LinkOf(err error) *upstream.Link {
	if answer, ok := errors.AsType[*Error](err); ok {
		return answer.Link
	}
	return nil
}
