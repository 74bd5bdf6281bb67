package proxy

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// A kind is what a request means for consistency.
type kind int

const (
	kindOther kind = iota // discovery, reviews, logs, tunnels: nothing with a revision
	kindGet
	kindList
	kindWatch
	kindWrite
)

// The values of the Pawl-Read header.
const (
	servedForwarded = "forwarded"
	servedUpgraded  = "upgraded"
	servedCache     = "cache"
)

var (
	leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	pods   = schema.GroupResource{Resource: "pods"}

	// objectSubresources answer with their object's own metadata.
	objectSubresources = sets.New("", "status", "scale", "approval", "finalize", "ephemeralcontainers", "resize")
	// connectSubresources lead to something other than storage.
	connectSubresources = sets.New("proxy", "exec", "attach", "portforward", "log")
	// reviewGroups store nothing, and echo what they are sent.
	reviewGroups = sets.New("authentication.k8s.io", "authorization.k8s.io")
	writeVerbs   = sets.New("create", "update", "patch", "delete", "deletecollection")

	requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
)

// An exchange is one request on its way through pawl.
type exchange struct {
	w       recorder
	r       *http.Request
	ctx     context.Context
	end     context.CancelCauseFunc // set for streams
	arrived time.Time

	info     *request.RequestInfo
	resource schema.GroupResource
	kind     kind
	query    url.Values // of a read, once options has been called; nil if any of it is malformed

	caller  identity.Caller
	session *session.Session // nil if the caller is not authenticated
	view    session.View
	observe bool // change and refuse nothing

	// served is the Pawl-Read header of a read.
	served string
	// In observe mode: the read would not have been forwarded as it was; it was a list below the floor.
	wouldUpgrade, stale bool

	visit *process.Visit // of a resource request
	// resumesLost is set for a read that names a revision which this epoch has not given out.
	resumesLost bool

	fence  admission
	report report
	claim  claim
}

func parse(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{w: recorder{ResponseWriter: w}, r: r, ctx: r.Context(), arrived: time.Now()}
	var err error
	if x.info, err = requestInfos.NewRequestInfo(r); err != nil {
		// The apiserver will say what is wrong with it.
		x.info = &request.RequestInfo{Path: r.URL.Path}
	}
	// These become keys of tables, which must not keep the whole URL alive.
	x.resource = schema.GroupResource{Group: strings.Clone(x.info.APIGroup), Resource: strings.Clone(x.info.Resource)}
	x.kind = kindOf(r.Method, x.info)
	return x
}

func kindOf(method string, info *request.RequestInfo) kind {
	switch {
	case !info.IsResourceRequest, reviewGroups.Has(info.APIGroup), connectSubresources.Has(info.Subresource):
		return kindOther
	case writeVerbs.Has(info.Verb):
		return kindWrite
	case method != http.MethodGet:
		return kindOther
	case info.Verb == "get" && objectSubresources.Has(info.Subresource):
		return kindGet
	case info.Verb == "list":
		return kindList
	case info.Verb == "watch" && info.Subresource == "":
		return kindWatch
	default:
		return kindOther
	}
}

// changes returns the resource whose floor the request concerns.
func (x *exchange) changes() schema.GroupResource {
	if x.resource == (schema.GroupResource{Resource: "bindings"}) {
		return pods
	}
	return x.resource
}

// scope returns the part of the resource that the request names.
func (x *exchange) scope() upstream.Scope {
	scope := upstream.Scope{Resource: x.resource.WithVersion(x.info.APIVersion), Namespace: x.info.Namespace, Name: x.info.Name}
	if x.resource == (schema.GroupResource{Resource: "namespaces"}) {
		// For authorization a namespace is inside itself.
		scope.Namespace = ""
	}
	return scope
}

// seen returns what the session has seen, for a read. Call it once, before the read is sent.
func (p *Proxy) seen(x *exchange) consistency.Seen {
	conn, _ := x.r.Context().Value(connKey{}).(*session.Conn)
	seen := x.view.Read(conn, x.arrived)
	seen.First = seen.First || p.config.Linearizable
	return seen
}

// A recorder remembers the status code of a response.
type recorder struct {
	http.ResponseWriter
	code int // 0 until the headers are written
}

func (r *recorder) WriteHeader(code int) {
	if r.code == 0 && code >= http.StatusOK {
		r.code = code
	}
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.code == 0 {
		r.code = http.StatusOK
	}
	return r.ResponseWriter.Write(p)
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.code = http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
