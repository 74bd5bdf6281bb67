package apiclient

import (
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// EachItem reads a list of any size, which the caller must still close. The result describes the list.
// An item is valid only during the call.
func EachItem(response *upstream.Response, each func(wire.Item) error) (*wire.ListReader, error) {
	list := wire.NewListReader(response.Content(), response.Encoding())
	for {
		item, err := list.Next()
		if errors.Is(err, io.EOF) {
			return list, nil
		} else if err != nil {
			return nil, err
		}
		if err := each(item); err != nil {
			return nil, err
		}
	}
}

// Events reads the events of a watch.
type Events struct {
	reader   *wire.EventReader
	encoding wire.Encoding
}

// EventsOf returns the events of an answer, which the caller must still close.
func EventsOf(response *upstream.Response) Events {
	return Events{wire.NewEventReader(response.Body, response.Encoding()), response.Encoding()}
}

// Next returns io.EOF at a clean end, and an ERROR event as a *errors.StatusError.
func (e Events) Next() (wire.Event, error) {
	event, err := e.reader.Next()
	if err != nil || event.Type != watch.Error {
		return event, err
	}
	status, err := wire.DecodeStatus(e.encoding, event.Object)
	if err != nil {
		return wire.Event{}, err
	}
	return wire.Event{}, &apierrors.StatusError{ErrStatus: *status}
}

// Expired reports whether an error is a 410, as an answer or as an event: the history that was asked for is gone.
func Expired(err error) bool {
	return CodeOf(err) == http.StatusGone || apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
}
