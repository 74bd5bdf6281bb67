package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/transport"
)

// errCredential marks a failure of pawl's own credential, such as an exec
// plugin's. The request was not sent, and the upstream is not to blame.
var errCredential = errors.New("pawl's own credential is not available")

// An ownCredential adds pawl's credential to requests, as the upstream kubeconfig says.
type ownCredential struct {
	wrappers http.RoundTripper
	token    *tokenFile // nil unless the kubeconfig names one
	// plugged is set if the wrappers may run a plugin.
	plugged     bool
	pluginCalls *semaphore.Weighted
}

// A nextHop carries the connection for one request past client-go's wrappers.
type nextHop struct {
	next http.RoundTripper
	// reach reports false if the request has been given up, and its connection is no longer its own.
	reach func() bool
}

type hopKey struct{}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newOwn(config transport.Config) (*ownCredential, error) {
	o := &ownCredential{plugged: config.WrapTransport != nil, pluginCalls: semaphore.NewWeighted(maxPluginCalls)}
	if config.BearerTokenFile != "" {
		// client-go would go on with a replaced token for up to a minute.
		o.token = &tokenFile{path: config.BearerTokenFile}
		if _, err := o.token.read(); err != nil {
			return nil, err
		}
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	var err error
	o.wrappers, err = transport.HTTPWrappersForConfig(&config, roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		h, ok := req.Context().Value(hopKey{}).(*nextHop)
		if !ok {
			return nil, errors.New("the credential plugin made a request of its own")
		}
		if !h.reach() {
			return nil, errPluginSilent
		}
		return h.next.RoundTrip(req)
	}))
	return o, err
}

// roundTrip sends req over next with pawl's credential. It may change req's header.
func (o *ownCredential) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if o.token != nil {
		token, err := o.token.read()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errCredential, err)
		}
		req.Header.Set("Authorization", "Bearer "+token)
	}
	var settled sync.Once // whether the request reaches next
	var reached bool
	send := func(past func()) (out outcome) {
		h := &nextHop{next: next, reach: func() bool {
			past()
			settled.Do(func() { reached = true })
			return reached
		}}
		out.resp, out.err = o.wrappers.RoundTrip(req.WithContext(context.WithValue(req.Context(), hopKey{}, h)))
		return out
	}
	var out outcome
	var ok bool
	if !o.plugged {
		out = send(func() {})
	} else if out, ok = callPlugin(req.Context(), o, send, outcome.discard); !ok {
		out.err = context.Cause(req.Context())
	}
	if settled.Do(func() {}); out.err != nil && !reached {
		return nil, fmt.Errorf("%w: %w", errCredential, out.err)
	}
	return out.resp, out.err
}

type outcome struct {
	resp *http.Response
	err  error
}

func (o outcome) discard() {
	if o.resp != nil {
		_ = o.resp.Body.Close()
	}
}

// A tokenFile is a token that is read again whenever its file changes.
type tokenFile struct {
	path string

	mu    sync.Mutex
	stat  os.FileInfo
	token string
}

// read returns the current token, or the last good one while the file is being replaced.
func (f *tokenFile) read() (string, error) {
	stat, err := os.Stat(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.stat != nil && os.SameFile(stat, f.stat) && stat.ModTime().Equal(f.stat.ModTime()) && stat.Size() == f.stat.Size() {
		return f.token, nil
	}
	content, readErr := os.ReadFile(f.path)
	if token := strings.TrimSpace(string(content)); token != "" {
		f.stat, f.token = stat, token
	}
	switch {
	case f.token != "":
		return f.token, nil
	case readErr != nil:
		return "", fmt.Errorf("%w; correct tokenFile in the kubeconfig", readErr)
	default:
		return "", fmt.Errorf("%s is empty; correct tokenFile in the kubeconfig", f.path)
	}
}
