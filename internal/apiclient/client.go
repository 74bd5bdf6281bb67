// Package apiclient makes the requests that pawl sends for its own sake, and says what their answers mean.
package apiclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// What a JSON request accepts. An apiserver that cannot leave out the content sends the whole.
const (
	Whole        = "application/json"
	Metadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + Whole
	MetadataList = upstream.AcceptMetadataList
)

// A Client sends requests with one credential. It is a value: copy it to change a field.
type Client struct {
	Pool       *upstream.Pool
	Credential identity.Credential
	// UserAgent defaults to the pool's.
	UserAgent string
	// Link, if set, takes every read, once. Otherwise a read goes wherever the pool finds an answer.
	Link *upstream.Link
	// Vet and Urgent are as in upstream.Request.
	Vet    func(context.Context, *upstream.Link) error
	Urgent bool
}

// Request returns a read as the client would send it.
func (c Client) Request(target *url.URL, accept string) *upstream.Request {
	header := http.Header{"Accept": {accept}}
	if c.UserAgent != "" {
		header.Set("User-Agent", c.UserAgent)
	}
	return &upstream.Request{URL: target, Header: header, Credential: c.Credential, Vet: c.Vet, Urgent: c.Urgent}
}

// Send sends a request, and returns the answer if it is a success. Any other is returned as an *Error.
func (c Client) Send(ctx context.Context, request *upstream.Request) (*upstream.Response, error) {
	response, err := c.send(ctx, request)
	if err == nil {
		err = ErrorOf(response)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (c Client) send(ctx context.Context, request *upstream.Request) (*upstream.Response, error) {
	switch {
	case request.Method != "":
		return c.Pool.Write(ctx, request)
	case c.Link == nil:
		return c.Pool.Read(ctx, request)
	case request.Vet != nil:
		if err := request.Vet(ctx, c.Link); err != nil {
			return nil, err
		}
	}
	return c.Link.Ask(ctx, request)
}

// Decode sends a request, decodes its JSON answer, and returns the link that gave it.
func (c Client) Decode(ctx context.Context, request *upstream.Request, into any) (*upstream.Link, error) {
	whole := *request
	whole.Peek = wire.MaxObjectSize
	response, err := c.Send(ctx, &whole)
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Link, err
	} else if err != nil {
		return nil, err
	}
	if err = DecodeAnswer(response, into); err != nil && !errors.Is(err, ErrUnusable) {
		return nil, err
	}
	return response.Link, err
}

// DecodeAnswer decodes a JSON answer, and closes it. Case matters: a custom resource may have a field of its own
// called "Metadata".
func DecodeAnswer(response *upstream.Response, into any) error {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Content(), wire.MaxObjectSize))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	return nil
}
