package cache

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// The verbs that the cache serves, as RequestInfo names them.
const (
	verbGet   = "get"
	verbList  = "list"
	verbWatch = "watch"
)

var (
	pods    = schema.GroupResource{Resource: "pods"}
	secrets = schema.GroupResource{Resource: "secrets"}

	// A Lease must not wait for a proof, and Events expire in batches and are seldom read twice.
	neverCached = []schema.GroupResource{
		{Group: "coordination.k8s.io", Resource: "leases"},
		{Resource: "events"},
		{Group: "events.k8s.io", Resource: "events"},
	}
)

// A Request is a read that the cache could answer exactly.
type Request struct {
	key       Key // at the scope asked for
	verb      string
	path      string
	selector  selector
	selection string // the selector, as a key
	limit     int
	gzip      bool

	// For a watch.
	from      consistency.Revision
	opening   bool // it opens with the current state
	bookmarks bool
}

// Parse reports false for a request that the cache could never answer, or that an apiserver might
// refuse: the refusal must be the apiserver's own.
func (c *Cache) Parse(r *http.Request, info *request.RequestInfo, query url.Values) (*Request, bool) {
	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	if r.Method != http.MethodGet || !info.IsResourceRequest || len(info.Parts) > 2 || Never(resource.GroupResource()) {
		return nil, false
	}
	req := &Request{key: Key{Resource: resource, Namespace: info.Namespace}, verb: info.Verb, path: r.URL.Path}
	var name string
	if len(info.Parts) == 2 {
		name = info.Parts[1]
	}
	if resource.Group == "" && resource.Resource == "namespaces" {
		req.key.Namespace = "" // RequestInfo counts a Namespace as inside itself
	}
	if !req.setOptions(query) || !req.hasPlainPath(r.URL, name) || name != "" && query.Has("fieldSelector") {
		return nil, false
	}
	req.key.Encoding = negotiate(r.Header.Get("Accept"), c.config.BuiltIn(resource.Group))
	if req.key.Encoding == wire.Unknown || req.key.Encoding == wire.JSON && req.verb != verbWatch && !query.Has("pretty") && Indented(r) {
		return nil, false
	}
	req.gzip = acceptsGzip(r.Header.Get("Accept-Encoding"))
	labels, fields := query.Get("labelSelector"), query.Get("fieldSelector")
	req.selection = req.key.Namespace + "\n" + labels + "\n" + fields
	var ok bool
	req.selector, ok = newSelector(req.key.Namespace, name, labels, fields, resource.GroupResource() == pods)
	return req, ok
}

// Encoding returns the encoding of the answer.
func (r *Request) Encoding() wire.Encoding { return r.key.Encoding }

// Never reports whether a resource is never cached.
func Never(resource schema.GroupResource) bool { return slices.Contains(neverCached, resource) }

// hasPlainPath reports whether the path is spelt exactly as the apiserver's router expects.
func (r *Request) hasPlainPath(u *url.URL, name string) bool {
	want := r.key.Scope().Path()
	if name != "" {
		want += "/" + name
	}
	if u.RawPath != "" {
		return false
	}
	group := upstream.GroupPath(r.key.Resource)
	return u.Path == want || r.verb == verbWatch && u.Path == group+"/watch"+want[len(group):]
}

func (r *Request) setOptions(query url.Values) bool {
	for name, values := range query {
		if len(values) != 1 || !r.setOption(name, values[0]) {
			return false
		}
	}
	version, match := query.Get("resourceVersion"), query.Get("resourceVersionMatch")
	switch r.verb {
	case verbGet:
		return version != "" // only an apiserver's get always reaches etcd
	case verbList:
		// Revision 0 ignores the limit.
		if version == "0" {
			r.limit = 0
		}
		return match == "" && (r.from == 0 || r.limit == 0) || match != "" && version != ""
	case verbWatch:
		streaming := query.Has("sendInitialEvents")
		r.opening = streaming || r.from == 0
		return streaming == (match != "")
	default:
		return false
	}
}

func (r *Request) setOption(name, value string) bool {
	switch name {
	case "resourceVersion":
		var ordered bool
		r.from, ordered = consistency.ParseRevision(value)
		return ordered && value == r.from.String() || value == ""
	case "timeout":
		_, err := time.ParseDuration(value)
		return err == nil
	case "pretty":
		return value == "false"
	default:
		return r.verb != verbGet && r.setListOption(name, value)
	}
}

func (r *Request) setListOption(name, value string) bool {
	switch name {
	case "labelSelector", "fieldSelector", "watch":
		return true
	case "resourceVersionMatch":
		return value == string(metav1.ResourceVersionMatchNotOlderThan)
	case "sendInitialEvents":
		return r.verb == verbWatch && value == "true"
	case "allowWatchBookmarks":
		r.bookmarks = value != "0" && !strings.EqualFold(value, "false")
		return true
	case "limit", "timeoutSeconds":
		n, err := strconv.ParseUint(value, 10, 31)
		if name == "limit" {
			r.limit = int(n)
		}
		return err == nil
	default:
		return false
	}
}

// negotiate returns the encoding that an apiserver would choose. Custom resources have no protobuf.
// Parameters may ask for a Table or reorder the choices, so they give Unknown.
func negotiate(accept string, builtIn bool) wire.Encoding {
	if strings.Contains(accept, ";") {
		return wire.Unknown
	}
	first, rest, _ := strings.Cut(accept, ",")
	switch first = strings.TrimSpace(first); {
	case first == runtime.ContentTypeJSON, rest == "" && (first == "*/*" || first == ""):
		return wire.JSON
	case first == runtime.ContentTypeProtobuf && builtIn:
		return wire.Protobuf
	case first == runtime.ContentTypeProtobuf && rest != "":
		return negotiate(rest, builtIn)
	default:
		return wire.Unknown
	}
}

// Indented reports whether an apiserver takes the client for a person, and by default indents JSON.
func Indented(r *http.Request) bool {
	agent := r.UserAgent()
	return strings.HasPrefix(agent, "curl") || strings.HasPrefix(agent, "Wget") || strings.HasPrefix(agent, "Mozilla/5.0")
}

func acceptsGzip(acceptEncoding string) bool {
	for token := range strings.SplitSeq(acceptEncoding, ",") {
		if strings.TrimSpace(token) == "gzip" {
			return true
		}
	}
	return false
}
