package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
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

// read makes a read, with pawl's own credential and then with borrowed ones until one is neither refused nor throttled.
// It is a survey.Reader.
func (g *Guard) read(ctx context.Context, read rules.Read, accept string, into any) rules.Answer {
	await(ctx, nil, read.After)
	if read.Backend {
		return g.readBackend(ctx, read)
	}
	if read.Like != nil {
		read.At = rules.Target{Link: read.Like.Link}
		return g.readAs(ctx, read, read.Like.Credential, accept, into)
	}
	answer := rules.Answer{Outcome: rules.Refused, Err: errors.New("no credential at hand may read it")}
	needed := rightFor(read, g.rules.AlwaysRead(read.Ref.Key))
	for loan := range g.world.loans(read, needed) {
		if read.Ref.Name == "" && !read.Whole && loan.lender != nil {
			read.Ref.Namespace = loan.lender.ref.Namespace
		}
		got := g.readAs(ctx, read, loan.credential, accept, into)
		if loan.lender == nil {
			got.Outcome = g.world.ownOutcome(read, needed, got)
		}
		switch got.Outcome {
		case rules.Refused:
			loan.refused(got.Link)
		case rules.Throttled:
		default:
			return got
		}
		if answer.Outcome != rules.Throttled {
			answer = got
		}
	}
	return answer
}

func (g *Guard) readAs(ctx context.Context, read rules.Read, credential identity.Credential, accept string, into any) rules.Answer {
	sent, timeout := time.Now(), cmp.Or(read.Timeout, readTimeout)
	if !read.Deadline.IsZero() {
		timeout = min(timeout, time.Until(read.Deadline))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, scope, from := g.client(credential), scopeOf(read.Ref), apiclient.Quorum
	if read.Cached {
		from = apiclient.WatchCache
	} else if read.Exact != 0 {
		from = apiclient.Source(read.Exact.String())
	}
	client.Urgent = !read.Bulk
	var screened atomic.Int64 // how long the read waited for a test, which says nothing of how fast storage answers
	if screen := g.screen(read); screen != nil {
		client.Vet = func(ctx context.Context, over *upstream.Link) error {
			defer func() { screened.Store(int64(time.Since(sent))) }()
			return screen(ctx, over)
		}
	}
	var got apiclient.Answer
	var names map[ledger.Key]bool
	var err error
	switch client.Link, err = g.world.linkTo(ctx, read.At, client); {
	case err != nil:
	case into != nil:
		got.Link, err = client.Decode(ctx, client.Request(apiclient.ObjectURL(scope, from), accept), into)
	case read.Verb == rules.Get:
		got, err = client.Get(ctx, scope, from)
	case read.Whole:
		names, got.Link, err = listNames(ctx, client, read.Ref)
	default:
		got, err = client.List(ctx, scope, from)
	}
	if got.Unserved {
		err = apiclient.ErrUnserved
	}
	if outcomeOf(err) < rules.Failed && credential.IsOwn() {
		g.answered.Store(time.Now().UnixNano())
		g.ownSent.Store(max(sent.UnixNano(), g.ownSent.Load()))
	}
	return rules.Answer{
		Outcome: outcomeOf(err), Err: err, Sighting: got.Sighting, Listed: got.Listed, Names: names,
		Link: wrap(got.Link), Credential: credential, Took: time.Since(sent) - time.Duration(screened.Load()),
	}
}

// listNames returns the names in a collection, or nil if they are too many.
func listNames(ctx context.Context, client apiclient.Client, of ledger.Ref) (map[ledger.Key]bool, *upstream.Link, error) {
	client.Urgent = false
	response, err := client.Send(ctx, client.Request(scopeOf(of).URL(url.Values{"limit": {strconv.Itoa(rules.MaxNames)}}), apiclient.MetadataList))
	if failure, ok := errors.AsType[*apiclient.Error](err); ok {
		return nil, failure.Link, err
	} else if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	names := map[ledger.Key]bool{}
	list, err := apiclient.EachItem(response, func(item wire.Item) error {
		if names[ledger.Key{Resource: of.Resource, Namespace: item.Namespace, Name: item.Name}] = true; len(names) > rules.MaxNames {
			return apiclient.ErrUnusable
		}
		return nil
	})
	if err != nil || list.Head().Continue != "" {
		return nil, response.Link, err
	}
	return names, response.Link, nil
}

func outcomeOf(err error) rules.Outcome {
	switch code := apiclient.CodeOf(err); {
	case err == nil, errors.Is(err, apiclient.ErrAbsent):
		return rules.Answered
	case errors.Is(err, apiclient.ErrRefused):
		return rules.Refused
	case errors.Is(err, apiclient.ErrUnserved):
		return rules.Unserved
	case errors.Is(err, apiclient.ErrUnusable), code == http.StatusGone:
		return rules.Broken
	case code == http.StatusInternalServerError:
		return rules.Errored
	case code == http.StatusTooManyRequests:
		return rules.Throttled
	case errors.Is(err, errPoisoned), errors.Is(err, errDiverged):
		return rules.Screened
	default:
		return rules.Failed
	}
}

// readBackend reads the APIService of a resource's group.
func (g *Guard) readBackend(ctx context.Context, read rules.Read) rules.Answer {
	var apiService struct {
		Spec struct {
			Service *struct {
				Namespace string `json:"namespace"`
				Name      string `json:"name"`
			} `json:"service"`
		} `json:"spec"`
	}
	ref := ledger.Ref{Key: ledger.Key{Resource: rules.APIServices, Name: read.Ref.Version + "." + read.Ref.Resource.Group}, Version: "v1"}
	answer := g.read(ctx, rules.Read{Verb: rules.Get, Ref: ref, As: read.As}, apiclient.Whole, &apiService)
	if service := apiService.Spec.Service; service != nil {
		answer.Backend = fmt.Sprintf("service %s/%s", service.Namespace, service.Name)
	} else if answer.Err == nil {
		answer.Backend = rules.LocalBackend
	}
	return answer
}
