package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const readTimeout = 10 * time.Second

// writeTimeouts has a short one, so that a write to a frozen apiserver ends with an unknown outcome and its client goes
// on, and one that outlasts any wait for a check.
var writeTimeouts = []time.Duration{2 * time.Second, 5 * time.Second}

// serial numbers processes and writes. Objects outlive a run, so it does too.
var serial atomic.Int64

// A client is one process's connection to one endpoint. It sends each request once.
type client struct {
	history.Client
	recorder *recorder
	random   *rand.Rand
	config   *rest.Config
	http     *http.Client
	dialer   *connrotation.Dialer
	protobuf bool
}

func newClient(recorder *recorder, random *rand.Rand, from netip.Addr, to *front, replica int, as cluster.Credential) *client {
	var protocols []string
	if random.IntN(5) == 0 {
		protocols = []string{"http/1.1"}
	}
	who := history.Client{Process: serial.Add(1), User: as.User, Replica: replica, NoRights: as.User == outsider.User}
	return openClient(recorder, random, from, to, who, as, protocols)
}

// openClient is newClient for a given process. Without protocols it speaks HTTP/2.
func openClient(recorder *recorder, random *rand.Rand, from netip.Addr, to *front, who history.Client, as cluster.Credential, protocols []string) *client {
	c := &client{
		Client: who, recorder: recorder, random: random, config: to.Config(as),
		dialer: connrotation.NewDialer(to.dialFrom(from)), protobuf: random.IntN(4) > 0,
	}
	c.config.Dial, c.config.NextProtos = c.dialer.DialContext, protocols
	if to.twins != nil {
		c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return twinned{to.twins, c.Client, next} })
	}
	var err error
	if c.http, err = rest.HTTPClientFor(c.config); err != nil {
		panic(err) // The CA is the cluster's or pawl's own.
	}
	return c
}

func (c *client) close() { c.dialer.CloseAll() }

func (c *client) begin(verb history.Verb, scope history.Scope) *history.Operation {
	return &history.Operation{Client: c.Client, Scope: scope, Verb: verb, Call: c.recorder.now()}
}

// send notes the answer's code in op. It returns a nil response, and no error, for a refusal.
func (c *client) send(ctx context.Context, op *history.Operation, r resource, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.config.Host+r.path()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", runtime.ContentTypeJSON)
	if c.protobuf && r.protobuf {
		request.Header.Set("Accept", runtime.ContentTypeProtobuf)
	}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if op.Code, op.Served = response.StatusCode, response.Header.Get("Pawl-Read"); op.Code/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	op.Error = messageOf(text)
	return nil, nil
}

// fetch is send for an answer that is one message.
func (c *client) fetch(ctx context.Context, op *history.Operation, r resource, method, path string, body []byte, into message) error {
	timeout := readTimeout
	if !op.IsRead() {
		timeout = pick(c.random, writeTimeouts)
	}
	return c.fetchWithin(ctx, timeout, op, r, method, path, body, into)
}

func (c *client) fetchWithin(ctx context.Context, timeout time.Duration, op *history.Operation, r resource, method, path string, body []byte, into message) error {
	// The end of a process's life does not interrupt its request.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	response, err := c.send(ctx, op, r, method, path, body)
	if response == nil {
		return err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if err := decode(body, into); err != nil {
		// A whole answer that makes no sense must fail a validator, and not pass for a lost one.
		op.Error = fmt.Sprintf("unreadable: %v", err)
	}
	return nil
}

// exchangeObject makes a request whose answer is an object.
func (c *client) exchangeObject(ctx context.Context, op *history.Operation, r resource, method, path string, body []byte) *history.Operation {
	var object metav1.PartialObjectMetadata
	err := c.fetch(ctx, op, r, method, path, body, &object)
	if op.Code/100 == 2 {
		op.Objects = []history.Object{objectOf(&object)}
	}
	c.recorder.finish(op, err)
	return op
}

func (c *client) get(ctx context.Context, r resource, name string, form history.Form, asked int64) *history.Operation {
	op := c.begin(history.Get, history.Scope{Resource: r.name, Name: name})
	op.Form, op.Asked = form, asked
	return c.exchangeObject(ctx, op, r, http.MethodGet, "/"+name+"?"+freshness(form, asked).Encode(), nil)
}

func (c *client) list(ctx context.Context, r resource, scope history.Scope, form history.Form, asked int64) *history.Operation {
	op := c.begin(history.List, scope)
	op.Form, op.Asked = form, asked
	query := selecting(scope, freshness(form, asked))
	if asked > 0 {
		query.Set("resourceVersionMatch", map[history.Form]string{history.Exact: "Exact", history.NotOlderThan: "NotOlderThan"}[form])
	}
	if c.random.IntN(8) == 0 {
		query.Set("limit", "4")
	}
	for {
		var page metav1.PartialObjectMetadataList
		err := c.fetch(ctx, op, r, http.MethodGet, "?"+query.Encode(), nil, &page)
		for i := range page.Items {
			op.Objects = append(op.Objects, objectOf(&page.Items[i]))
		}
		// A list at revision 0 is complete whatever its limit.
		if op.Revision = number(page.ResourceVersion); err != nil || page.Continue == "" || form == history.Any {
			c.recorder.finish(op, err)
			return op
		}
		query = selecting(scope, url.Values{"limit": {"4"}, "continue": {page.Continue}})
	}
}

// write creates or patches an object.
func (c *client) write(ctx context.Context, r resource, verb history.Verb, name string) *history.Operation {
	op := c.begin(verb, history.Scope{Resource: r.name, Name: name})
	op.Write = serial.Add(1)
	body := r.manifest(name, pick(c.random, sides), op.Write)
	if verb == history.Create {
		return c.exchangeObject(ctx, op, r, http.MethodPost, "", body)
	}
	return c.exchangeObject(ctx, op, r, http.MethodPatch, "/"+name, body)
}

func (c *client) delete(ctx context.Context, r resource, name string) *history.Operation {
	op := c.begin(history.Delete, history.Scope{Resource: r.name, Name: name})
	var status metav1.Status
	err := c.fetch(ctx, op, r, http.MethodDelete, "/"+name, nil, &status)
	if status.Details != nil {
		op.UID = string(status.Details.UID)
	}
	c.recorder.finish(op, err)
	return op
}

func freshness(form history.Form, asked int64) url.Values {
	if form == history.Quorum {
		return url.Values{}
	}
	return url.Values{"resourceVersion": {strconv.FormatInt(asked, 10)}}
}

func selecting(scope history.Scope, query url.Values) url.Values {
	if scope.Side != "" {
		query.Set("labelSelector", sideLabel+"="+scope.Side)
	}
	if scope.Name != "" {
		query.Set("fieldSelector", "metadata.name="+scope.Name)
	}
	return query
}
