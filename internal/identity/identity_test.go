package identity

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/test/bubble"
)

const ownerToken = "the-owner-token"

// A reviewer answers reviews. The end-to-end tests put real apiservers in its place.
type reviewer struct {
	nameCode int // of a SelfSubjectReview; 0 for success
	allow    func(authorizationv1.ResourceAttributes) bool
	reviews  int
}

func (f *reviewer) RoundTrip(req *http.Request) (*http.Response, error) {
	f.reviews++
	w := httptest.NewRecorder()
	switch {
	case strings.HasSuffix(req.URL.Path, "accessreviews"):
		var review authorizationv1.SelfSubjectAccessReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			return nil, err
		}
		fmt.Fprintf(w, `{"status":{"allowed":%t}}`, f.allow(*review.Spec.ResourceAttributes))
	case f.nameCode != 0:
		w.WriteHeader(f.nameCode)
	default:
		fmt.Fprint(w, `{"status":{"userInfo":{"username":"operator"}}}`)
	}
	return w.Result(), nil
}

func (f *reviewer) resolver() *Resolver {
	return NewResolver(Options{
		OwnerToken: ownerToken, AuthorizationTTL: 5 * time.Second,
		ClientCA:  func() (x509.VerifyOptions, bool) { return x509.VerifyOptions{}, false },
		Transport: func(Credential) http.RoundTripper { return f },
	})
}

func TestUpstreamSeesOnlyWhatTheCallerMayPresent(t *testing.T) {
	socket := func(token string) http.Header {
		return http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"websocket"},
			protocolHeader: {bearerProtocol + base64.RawURLEncoding.EncodeToString([]byte(token)) + ", v5.channel.k8s.io"},
		}
	}
	tests := []struct {
		name     string
		in, want http.Header
		own      bool
	}{
		{"nothing", http.Header{"X-Remote-User": {"admin"}}, http.Header{}, false},
		{
			"a token that impersonates",
			http.Header{"Authorization": {"bearer abc"}, "Impersonate-User": {"b"}},
			http.Header{"Authorization": {"Bearer abc"}, "Impersonate-User": {"b"}},
			false,
		},
		{"another scheme", http.Header{"Authorization": {"Basic abc"}}, http.Header{"Authorization": {"Basic abc"}}, false},
		{"nearly the owner token", http.Header{"Authorization": {"Bearer the-owner"}}, http.Header{"Authorization": {"Bearer the-owner"}}, false},
		{"the owner token", http.Header{"Authorization": {"Bearer " + ownerToken}, "X-Remote-Group": {"g"}}, http.Header{}, true},
		{"the owner token as a subprotocol", socket(ownerToken), http.Header{protocolHeader: {"v5.channel.k8s.io"}}, true},
		{"a token as a subprotocol", socket("abc"), http.Header{"Authorization": {"Bearer abc"}, protocolHeader: {"v5.channel.k8s.io"}}, false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			req := &http.Request{Header: test.in}
			caller, err := new(reviewer).resolver().Resolve(req)
			if err != nil {
				t.Fatal(err)
			}
			caller.Apply(req.Header)
			req.Header.Del("Connection")
			req.Header.Del("Upgrade")
			if diff := cmp.Diff(test.want, req.Header); diff != "" || caller.IsOwn() != test.own {
				t.Errorf("pawl's credential: %t, want %t; headers (-want +got):\n%s", caller.IsOwn(), test.own, diff)
			}
		})
	}
}

func TestAnImpersonatedCallerImpersonatesOnlyByItsOwnRight(t *testing.T) {
	f := &reviewer{allow: func(a authorizationv1.ResourceAttributes) bool {
		right := strings.Join([]string{a.Verb, a.Resource, a.Subresource, a.Namespace, a.Name}, " ")
		return right == "impersonate serviceaccounts  ns sa" || right == "impersonate userextras example.com/team  a"
	}}
	caller := Own().with(impersonationOf(&user.DefaultInfo{Name: "dev", Groups: []string{"developers"}}))
	const account = "system:serviceaccount:ns:sa"

	granted := http.Header{"Impersonate-User": {account}, "Impersonate-Extra-Example.com%2fteam": {"a"}}
	credential, err := f.resolver().impersonate(t.Context(), caller, granted)
	if diff := cmp.Diff(granted, credential.header); err != nil || diff != "" {
		t.Errorf("error %v; headers (-want +got):\n%s", err, diff)
	}
	for _, asked := range []http.Header{
		{"Impersonate-User": {"admin"}},
		{"Impersonate-User": {account, "admin"}},
		{"Impersonate-User": {account}, "Impersonate-Group": {"system:masters"}},
		{"Impersonate-User": {account}, "Impersonate-Uid": {"1"}},
		{"Impersonate-User": {account}, "Impersonate-Extra-Scopes": {"all"}},
		{"Impersonate-User": {""}},
		{"Impersonate-Group": {"system:masters"}},
	} {
		if _, err := f.resolver().impersonate(t.Context(), caller, asked); !apierrors.IsForbidden(err) && !apierrors.IsBadRequest(err) {
			t.Errorf("%v: error %v, want a refusal", asked, err)
		}
	}
}

func TestOnlyAnAuthenticatedCallerIsNamedAndProven(t *testing.T) {
	for code, want := range map[int]string{0: "operator", 403: "credential:", 404: "credential:", 401: "", 429: "", 500: ""} {
		f := &reviewer{nameCode: code}
		r := f.resolver()
		caller, err := r.Authenticate(t.Context(), r.ResolveToken("secret"))
		if known := want != ""; (err == nil) != known || caller.Proven() != known || !strings.HasPrefix(caller.User, want) {
			t.Errorf("review %d: user %q, proven %t, error %v", code, caller.User, caller.Proven(), err)
		}
		if again := r.ResolveToken("secret"); again.User != caller.User {
			t.Errorf("review %d: remembered as %q, want %q", code, again.User, caller.User)
		}
		if r.Forget(caller.Credential); r.ResolveToken("secret").Proven() {
			t.Errorf("review %d: still proven after it was rejected", code)
		}
		if text := fmt.Sprintf("%v %+v", caller, caller.Credential); strings.Contains(text, "secret") {
			t.Errorf("the token is printed: %s", text)
		}
	}
	anonymous, err := (&reviewer{nameCode: 403}).resolver().Authenticate(t.Context(), Caller{})
	if err != nil || anonymous.User != user.Anonymous || anonymous.Proven() {
		t.Errorf("anonymous: user %q, proven %t, error %v", anonymous.User, anonymous.Proven(), err)
	}
}

func TestAReviewThatGivesNoNameIsSoonRepeatedAndTakesNoneAway(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := &reviewer{}
		r := f.resolver()
		for _, step := range []struct {
			after   time.Duration
			code    int
			want    string
			reviews int
		}{
			{0, 403, "credential:", 1},
			{namelessTTL / 2, 0, "credential:", 1},
			{namelessTTL, 0, "operator", 2},
			{nameTTL / 2, 404, "operator", 2},
			{nameTTL, 404, "operator", 3},
		} {
			time.Sleep(step.after)
			f.nameCode = step.code
			caller, err := r.Authenticate(t.Context(), r.ResolveToken("secret"))
			if err != nil || !strings.HasPrefix(caller.User, step.want) || f.reviews != step.reviews {
				t.Fatalf("%+v: user %q after %d reviews, error %v", step, caller.User, f.reviews, err)
			}
		}
	})
}

func TestAVerdictIsForOneCredentialAndRequestAndLastsItsTTL(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := &reviewer{allow: func(authorizationv1.ResourceAttributes) bool { return true }}
		r := f.resolver()
		token := r.bearer("abc")
		list := request.RequestInfo{IsResourceRequest: true, Verb: "list", Resource: "pods", FieldSelector: "spec.nodeName=a"}
		other := list
		other.FieldSelector = "spec.nodeName=b"
		expect := func(what string, credential Credential, info request.RequestInfo, want bool) {
			t.Helper()
			if got, err := r.Allowed(context.Background(), credential, &info); got != want || err != nil {
				t.Errorf("%s: allowed %t, error %v; want %t", what, got, err, want)
			}
		}
		expect("with the right", token, list, true)
		f.allow = func(authorizationv1.ResourceAttributes) bool { return false }
		expect("within the TTL", token, list, true)
		expect("another selector", token, other, false)
		expect("another token", r.bearer("abd"), list, false)
		expect("impersonating", token.with(http.Header{"Impersonate-User": {"b"}}), list, false)
		time.Sleep(5*time.Second + time.Nanosecond)
		expect("after the TTL", token, list, false)
		if f.reviews != 5 {
			t.Errorf("%d reviews were made, want 5", f.reviews)
		}
	})
}

// A slowReviewer answers after a wait, as from a full queue.
type slowReviewer struct {
	reviewer
	wait time.Duration
}

func (f *slowReviewer) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(f.wait)
	return f.reviewer.RoundTrip(req)
}

func TestAKnownCallerOutlastsAReviewThatFailsOrIsSlow(t *testing.T) {
	for _, fault := range []slowReviewer{{reviewer{nameCode: 429}, 0}, {reviewer{nameCode: 500}, 0}, {reviewer{nameCode: 429}, 15 * time.Second}, {reviewer{nameCode: 401}, 0}} {
		bubble.Test(t, func(t *testing.T) {
			f := &slowReviewer{}
			r := f.resolver()
			r.options.Transport = func(Credential) http.RoundTripper { return f }
			_, _ = r.Authenticate(t.Context(), r.ResolveToken("secret"))
			time.Sleep(nameTTL + time.Second)

			*f = fault
			begun := time.Now()
			caller, err := r.Authenticate(t.Context(), r.ResolveToken("secret"))
			if known := fault.nameCode != 401; (caller.User == "operator") != known || (err == nil) != known || time.Since(begun) > namePatience {
				t.Errorf("review %d: user %q after %s, error %v", fault.nameCode, caller.User, time.Since(begun), err)
			}
			time.Sleep(reviewTimeout)
		})
	}
}

func TestASlowVerdictIsNotWaitedForAndServesLaterRequests(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := &slowReviewer{reviewer{allow: func(authorizationv1.ResourceAttributes) bool { return true }}, verdictPatience + time.Second/2}
		r, list := f.resolver(), &request.RequestInfo{IsResourceRequest: true, Verb: "list", Resource: "pods"}
		r.options.Transport = func(Credential) http.RoundTripper { return f }
		if allowed, err := r.AllowedSoon(t.Context(), Own(), list); allowed || err == nil {
			t.Errorf("before the answer: allowed %t, error %v", allowed, err)
		}
		time.Sleep(time.Second)
		if allowed, err := r.AllowedSoon(t.Context(), Own(), list); !allowed || f.reviews != 1 {
			t.Errorf("after it: allowed %t by %d reviews, error %v", allowed, f.reviews, err)
		}
	})
}
