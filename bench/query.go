package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/pawl-proxy/pawl/internal/wire"
)

var encodings = []wire.Encoding{wire.JSON, wire.Protobuf}

// A query is one read of pods.
type query struct {
	name, uri string
	encoding  wire.Encoding
	gzip      bool
	single    bool // a get
}

func (q query) String() string { return q.name + ", " + q.encoding.String() }

// A sample names a pod, and a node and a label that have pods.
type sample struct {
	pods                         int
	namespace, name, node, label string
}

func fullList(e wire.Encoding) query {
	return query{name: "full list", uri: "/api/v1/pods?resourceVersion=0", encoding: e}
}

func gzippedList(e wire.Encoding) query {
	q := fullList(e)
	q.name, q.gzip = "gzipped full list", true
	return q
}

// nodeList lists a node's pods. The empty revision makes it a quorum list.
func nodeList(e wire.Encoding, node, revision string) query {
	options := url.Values{"fieldSelector": {"spec.nodeName=" + node}, "resourceVersion": {revision}}
	return query{name: "list by node", uri: "/api/v1/pods?" + options.Encode(), encoding: e}
}

func (s sample) get(e wire.Encoding) query {
	return query{name: "get", uri: "/api/v1/namespaces/" + s.namespace + "/pods/" + s.name + "?resourceVersion=0", encoding: e, single: true}
}

func (s sample) queries() (all []query) {
	for _, e := range encodings {
		all = append(all, fullList(e), nodeList(e, s.node, "0"),
			query{name: "list by label", uri: "/api/v1/pods?resourceVersion=0&labelSelector=" + url.QueryEscape(s.label), encoding: e},
			s.get(e))
	}
	return all
}

// takeSample picks the first pod that has a node and a label.
func (r *rig) takeSample(ctx context.Context) (s sample, err error) {
	a, err := r.apiserver.fetch(ctx, fullList(wire.Protobuf))
	if err != nil {
		return s, err
	}
	list := wire.NewListReader(bytes.NewReader(a.body), wire.Protobuf)
	for item, err := list.Next(); err == nil; item, err = list.Next() {
		var labels []string
		node, _ := wire.NodeName(wire.Protobuf, item.Raw)
		_ = wire.Labels(wire.Protobuf, item.Raw, func(key, value []byte) { labels = append(labels, fmt.Sprintf("%s=%s", key, value)) })
		if s.pods++; s.name == "" && len(node) > 0 && len(labels) > 0 {
			s.namespace, s.name, s.node, s.label = item.Namespace, item.Name, string(node), slices.Min(labels)
		}
	}
	if s.name == "" {
		return s, errors.New("the cluster has no pod with a node and a label to read; run without -kubeconfig")
	}
	return s, nil
}

// open sends a query, and fails unless the answer has status 200.
func (c connection) open(ctx context.Context, q query) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.host+q.uri, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", q.encoding.ContentType())
	if q.gzip {
		request.Header.Set("Accept-Encoding", "gzip")
	}
	response, err := c.client.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 300))
	return nil, fmt.Errorf("%s: %s: %q", q.uri, response.Status, text)
}

// An answer is a whole response, as it came.
type answer struct {
	query
	header http.Header
	body   []byte
}

func (c connection) fetch(ctx context.Context, q query) (answer, error) {
	response, err := c.open(ctx, q)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{query: q, header: response.Header, body: body}, err
}

// fetch reads once, on a new connection.
func (c contender) fetch(ctx context.Context, q query) (answer, error) {
	conns, closeAll, err := c.connectMany(1)
	if err != nil {
		return answer{}, err
	}
	defer closeAll()
	return conns[0].fetch(ctx, q)
}

func cached(header http.Header) bool { return header.Get("Pawl-Read") == "cache" }

// content returns the sorted UIDs in an answer, and its revision.
func (a answer) content() (uids []string, revision string, err error) {
	if a.single {
		_, meta, err := wire.Inspect(a.encoding, a.body)
		return []string{meta.UID}, meta.ResourceVersion, err
	}
	var body io.Reader = bytes.NewReader(a.body)
	if a.header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, "", err
		}
	}
	for list := wire.NewListReader(body, a.encoding); ; {
		item, err := list.Next()
		if errors.Is(err, io.EOF) {
			return slices.Sorted(slices.Values(uids)), list.Head().ResourceVersion, nil
		} else if err != nil {
			return nil, "", err
		}
		uids = append(uids, item.UID)
	}
}
