package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"

	"k8s.io/client-go/transport"
)

// errCredential marks a failure of pawl's own credential, such as an exec
// plugin's. The request was not sent, and the upstream is not to blame.
var errCredential = errors.New("pawl's own credential is not available")

// An ownCredential adds pawl's credential to requests, as the upstream kubeconfig says.
type ownCredential struct {
	wrappers http.RoundTripper
	token    *tokenFile // nil unless the kubeconfig names one
}

// A nextHop carries the connection for one request past client-go's wrappers.
type nextHop struct {
	next    http.RoundTripper
	reached bool
}

type hopKey struct{}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newOwn(config transport.Config) (*ownCredential, error) {
	o := &ownCredential{}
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
		h.reached = true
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
	h := &nextHop{next: next}
	resp, err := o.wrappers.RoundTrip(req.WithContext(context.WithValue(req.Context(), hopKey{}, h)))
	if err != nil && !h.reached {
		return nil, fmt.Errorf("%w: %w", errCredential, err)
	}
	return resp, err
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
