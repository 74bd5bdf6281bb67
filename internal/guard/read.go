package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// readTimeout covers a list on an apiserver whose watch cache lags, which takes 3 s.
	readTimeout = 5 * time.Second
	userAgent   = "pawl-guard"
)

func (g *Guard) client(credential identity.Credential) apiclient.Client {
	return apiclient.Client{Pool: g.config.Pool, Credential: credential, UserAgent: userAgent, Urgent: true}
}

func scopeOf(ref ledger.Ref) upstream.Scope {
	return upstream.Scope{Resource: ref.Resource.GroupResource().WithVersion(ref.Version), Namespace: ref.Namespace, Name: ref.Name}
}

// read makes a read, with pawl's own credential and then with borrowed ones until one is not refused. It is a survey.Reader.
func (g *Guard) read(ctx context.Context, read rules.Read, accept string, into any) rules.Answer {
	await(ctx, nil, read.After)
	if read.Backend {
		return g.readBackend(ctx, read.Ref)
	}
	if read.Like != nil {
		read.At = rules.Target{Link: read.Like.Link}
		return g.readAs(ctx, read, read.Like.Credential, accept, into)
	}
	answer := rules.Answer{Outcome: rules.Refused, Err: errors.New("no credential at hand may read it")}
	for loan := range g.world.loans(read, g.rules.AlwaysRead(read.Ref.Key)) {
		if read.Ref.Name == "" && loan.lender != nil {
			read.Ref.Namespace = loan.lender.ref.Namespace
		}
		if answer = g.readAs(ctx, read, loan.credential, accept, into); answer.Outcome != rules.Refused {
			break
		}
		loan.refused(answer.Link)
	}
	return answer
}

func (g *Guard) readAs(ctx context.Context, read rules.Read, credential identity.Credential, accept string, into any) rules.Answer {
	timeout := cmp.Or(read.Timeout, readTimeout)
	if !read.Deadline.IsZero() {
		timeout = min(timeout, time.Until(read.Deadline))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, scope, from := g.client(credential), scopeOf(read.Ref), apiclient.Source(read.Cached)
	client.Vet, client.Urgent = g.screen(read.Screen, read.Verb), !read.Bulk
	var got apiclient.Answer
	var err error
	switch client.Link, err = g.world.linkTo(ctx, read.At, client); {
	case err != nil:
	case into != nil:
		got.Link, err = client.Decode(ctx, client.Request(apiclient.ObjectURL(scope, from), accept), into)
	case read.Verb == rules.Get:
		got, err = client.Get(ctx, scope, from)
	default:
		got, err = client.List(ctx, scope, from)
	}
	if got.Unserved {
		err = apiclient.ErrUnserved
	}
	return rules.Answer{Outcome: outcomeOf(err), Err: err, Sighting: got.Sighting, Listed: got.Listed, Link: wrap(got.Link), Credential: credential}
}

func outcomeOf(err error) rules.Outcome {
	switch code := apiclient.CodeOf(err); {
	case err == nil, errors.Is(err, apiclient.ErrAbsent):
		return rules.Answered
	case errors.Is(err, apiclient.ErrRefused):
		return rules.Refused
	case errors.Is(err, apiclient.ErrUnserved):
		return rules.Unserved
	// A conversion webhook or a key service fails for one resource, and etcd for all.
	case errors.Is(err, apiclient.ErrUnusable),
		code == http.StatusInternalServerError && !strings.Contains(err.Error(), "etcdserver") && !strings.Contains(err.Error(), "rpc error"):
		return rules.Broken
	case code == http.StatusTooManyRequests:
		return rules.Throttled
	case errors.Is(err, errPoisoned), errors.Is(err, errDiverged):
		return rules.Screened
	default:
		return rules.Failed
	}
}

// readBackend reads the APIService of a resource's group.
func (g *Guard) readBackend(ctx context.Context, of ledger.Ref) rules.Answer {
	var apiService struct {
		Spec struct {
			Service *struct {
				Namespace string `json:"namespace"`
				Name      string `json:"name"`
			} `json:"service"`
		} `json:"spec"`
	}
	ref := ledger.Ref{Key: ledger.Key{Resource: rules.APIServices, Name: of.Version + "." + of.Resource.Group}, Version: "v1"}
	answer := g.read(ctx, rules.Read{Verb: rules.Get, Ref: ref}, apiclient.Whole, &apiService)
	if service := apiService.Spec.Service; service != nil {
		answer.Backend = fmt.Sprintf("service %s/%s", service.Namespace, service.Name)
	} else if answer.Err == nil {
		answer.Backend = rules.LocalBackend
	}
	return answer
}
