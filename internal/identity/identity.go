package identity

import (
	"context"
	"crypto/subtle"
	"crypto/x509"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	maxNames    = 16384
	maxVerdicts = 65536
)

// Options configure a Resolver.
type Options struct {
	// OwnerToken stands for pawl's own credential.
	OwnerToken string
	// OwnImpersonates is set when the upstream kubeconfig itself impersonates a
	// user, so that the owner has fewer rights than the credential underneath.
	OwnImpersonates bool
	// ClientCA gives the current options for verifying client certificates, or false if none are accepted.
	ClientCA func() (x509.VerifyOptions, bool)
	// Transport returns the way to an apiserver for reviews made with a credential. Their URLs have only a path.
	Transport func(Credential) http.RoundTripper
	// AuthorizationTTL is how long a verdict lasts.
	AuthorizationTTL time.Duration
}

// A Resolver turns what clients present into callers, and reviews their access.
type Resolver struct {
	options      Options
	certificates authenticator.Request

	names    *cache.LRUExpireCache // Key to Origin
	former   *cache.LRUExpireCache // the same, for longer
	verdicts *cache.LRUExpireCache // verdict key to bool
	reviews  singleflight.Group
}

// NewResolver returns a Resolver.
func NewResolver(options Options) *Resolver {
	return &Resolver{
		options:      options,
		certificates: x509request.NewDynamic(options.ClientCA, x509request.CommonNameUserConversion),
		names:        cache.NewLRUExpireCache(maxNames),
		former:       cache.NewLRUExpireCache(maxNames),
		verdicts:     cache.NewLRUExpireCache(maxVerdicts),
	}
}

// A Caller is the sender of one request.
type Caller struct {
	Credential
	// User names the caller's session. It is empty until an apiserver has authenticated the caller.
	User string
	// Origin is who the caller is without the impersonation that it asks for. It is set together with User.
	Origin Origin

	presented *Credential // without the impersonation, while that has yet to be reviewed
}

// An Origin is who a credential belongs to.
type Origin struct {
	User string
	// Pod is the one that the token is bound to, if any.
	Pod Pod
}

// A Pod is one that a token is bound to.
type Pod struct {
	Namespace, Name, UID string
}

// Resolve returns the caller of a request. User is set only if it is already known: see Authenticate.
// An error is a *errors.StatusError for the client.
func (r *Resolver) Resolve(req *http.Request) (Caller, error) {
	credential, err := r.presented(req)
	if err != nil {
		return Caller{}, err
	}
	asked := impersonation(req.Header)
	if len(asked) == 0 {
		return r.recall(credential), nil
	}
	impersonating, err := r.impersonate(req.Context(), credential, asked)
	if err != nil {
		return Caller{}, err
	}
	caller, origin := r.recall(impersonating), r.recall(credential)
	if caller.Origin = origin.Origin; caller.User == "" || origin.User == "" {
		return Caller{Credential: impersonating, presented: new(credential)}, nil
	}
	return caller, nil
}

// ResolveToken returns the caller that presents a bearer token and nothing else.
func (r *Resolver) ResolveToken(token string) Caller {
	return r.recall(r.bearer(token))
}

// IsOwnerToken reports whether token is the owner token.
func (r *Resolver) IsOwnerToken(token string) bool {
	return token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(r.options.OwnerToken)) == 1
}

// presented reads a request's credential in the apiserver's order: a
// certificate, the Authorization header, a WebSocket subprotocol.
func (r *Resolver) presented(req *http.Request) (Credential, error) {
	var certificateErr error
	if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 {
		resp, ok, err := r.certificates.AuthenticateRequest(req)
		if ok {
			return Own().with(impersonationOf(resp.User)), nil
		}
		certificateErr = err
	}

	authorization := req.Header.Get("Authorization")
	token, tokenErr := tokenOf(req)
	switch {
	case token != "":
		return r.bearer(token), nil
	case authorization != "":
		// Another scheme is for the upstream to judge.
		return Credential{authorization: authorization}, nil
	case certificateErr != nil, tokenErr != nil:
		return Credential{}, apierrors.NewUnauthorized("Unauthorized")
	default:
		return Credential{}, nil
	}
}

func (r *Resolver) bearer(token string) Credential {
	if r.IsOwnerToken(token) {
		return Own()
	}
	return Credential{authorization: "Bearer " + token}
}

var anyUser = &authenticator.Response{User: &user.DefaultInfo{}}

// tokenOf finds a bearer token with the apiserver's own parsers, which take it out of the request.
func tokenOf(req *http.Request) (token string, err error) {
	keep := authenticator.TokenFunc(func(_ context.Context, found string) (*authenticator.Response, bool, error) {
		token = found
		return anyUser, true, nil
	})
	_, _, headerErr := bearertoken.New(keep).AuthenticateRequest(req)
	if token != "" || headerErr != nil {
		dropBearerProtocol(req.Header)
		return token, headerErr
	}
	_, _, err = websocket.NewProtocolAuthenticator(keep).AuthenticateRequest(req)
	return token, err
}
