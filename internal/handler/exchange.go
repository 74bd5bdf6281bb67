package handler

import (
	"context"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/report"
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

var (
	leases          = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	pods            = schema.GroupResource{Resource: "pods"}
	bindings        = schema.GroupResource{Resource: "bindings"}
	namespaces      = schema.GroupResource{Resource: "namespaces"}
	serviceAccounts = schema.GroupResource{Resource: "serviceaccounts"}

	// objectSubresources answer with their object's own metadata.
	objectSubresources = sets.New("", "status", "scale", "approval", "finalize", "ephemeralcontainers", "resize")
	// connectSubresources lead to something other than storage.
	connectSubresources = sets.New("proxy", "exec", "attach", "portforward", "log")
	// reviewGroups store nothing, and echo what they are sent.
	reviewGroups = sets.New("authentication.k8s.io", "authorization.k8s.io")
	writeVerbs   = sets.New("create", "update", "patch", "delete", "deletecollection")

	requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
)

// A conn is what pawl remembers of a client's connection.
type conn struct {
	limits  *limits.Conn
	session session.Conn
	guard   guard.Conn
	process process.Conn
}

type connKey struct{}

// WithConn returns the context for a new connection's requests.
func WithConn(ctx context.Context, c *limits.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, &conn{limits: c})
}

// Closed is told that the connection of a context from WithConn has ended, and whether its client ended it.
func (h *Handler) Closed(ctx context.Context, byClient bool) {
	h.Processes.Closed(&ctx.Value(connKey{}).(*conn).process, byClient)
}

// An exchange is one request on its way through pawl. Each step fills in its fields.
type exchange struct {
	h       *Handler
	w       response
	r       *http.Request
	conn    *conn
	ctx     context.Context
	end     context.CancelFunc // set for streams
	arrived time.Time
	outcome report.Outcome

	info     *request.RequestInfo
	resource schema.GroupResource
	kind     kind
	options  options // of a get, a list or a watch

	caller  identity.Caller
	observe bool     // change and refuse nothing
	mayBe   []string // the enforced users that a caller without a name may be
	claim   limits.Claim
	session *session.Session // nil if the caller is not authenticated

	admission *guard.Admission // nil for discovery and reviews
	visit     *process.Visit   // of a resource request
	pod       ledger.Pod       // of the caller's process, if it is known
	sent      *delivery.Watch  // of a watch whose events pawl reads
	// resumesLost is set for a read that names a revision which this epoch has not given out.
	resumesLost bool

	floor session.Floor
	seen  consistency.Seen
	need  consistency.Requirement
	// quorum is set if the read, as it goes upstream, is a quorum read.
	quorum bool
	// unreviewed is set once the review that would let pawl answer in the apiserver's place has failed.
	unreviewed bool
	// eventsFirst is set if a write's answer waits for its event.
	eventsFirst bool
	// retried is set once a watch has been started a second time.
	retried bool
}

func (h *Handler) parse(w http.ResponseWriter, r *http.Request) *exchange {
	info, err := requestInfos.NewRequestInfo(r)
	if err != nil {
		// The apiserver will say what is wrong with it.
		info = &request.RequestInfo{Path: r.URL.Path}
	}
	x := &exchange{h: h, r: r, ctx: r.Context(), arrived: time.Now(), info: info, kind: kindOf(r.Method, info)}
	// These become keys of tables, which must not keep the whole URL alive.
	x.resource = schema.GroupResource{Group: strings.Clone(info.APIGroup), Resource: strings.Clone(info.Resource)}
	x.w, x.conn = response{ResponseWriter: w, x: x}, x.ctx.Value(connKey{}).(*conn)
	x.outcome = report.Outcome{Verb: info.Verb, Resource: x.resource}
	x.claim = h.Limits.Claim(w, r, x.conn.limits, x.class())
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

func (x *exchange) class() limits.Class {
	switch {
	case x.resource == leases && (x.kind == kindGet || x.kind == kindWrite):
		return limits.Lease
	case x.kind == kindWatch || connectSubresources.Has(x.info.Subresource):
		return limits.Stream
	default:
		return limits.Ordinary
	}
}

// changed returns the resource whose floor the request concerns.
func (x *exchange) changed() schema.GroupResource {
	if x.resource == bindings {
		return pods
	}
	return x.resource
}

// scope returns the part of the resource that the request names.
func (x *exchange) scope() upstream.Scope {
	scope := upstream.Scope{Resource: x.resource.WithVersion(x.info.APIVersion), Namespace: x.info.Namespace, Name: x.info.Name}
	if x.resource == namespaces {
		// For authorization a namespace is inside itself.
		scope.Namespace = ""
	}
	return scope
}
