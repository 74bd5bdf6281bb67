package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// twinGrace is how long a twin outlives a request that was served. Twins would otherwise pile up at a frozen apiserver.
const twinGrace = time.Second

// twins sends a copy of each request directly, to learn whether the cluster would have answered it. No client waits for
// that, and all share a few connections, so that twins cost little.
type twins struct {
	recorder *recorder
	// ways are, for each replica, those that its clients would have had without it. The first replica's are the apiservers.
	ways [replicas][]way
	// paused is set from a restore until its acknowledgement begins, while Harmless promises nothing.
	paused  atomic.Bool
	running sync.WaitGroup
}

// A way is one connection that avoids pawl.
type way struct {
	url       string
	transport http.RoundTripper
}

func newTwins(recorder *recorder, servers []cluster.Endpoint, balancer cluster.Endpoint) *twins {
	t := &twins{recorder: recorder}
	for _, server := range servers {
		for replica, to := range [replicas]cluster.Endpoint{server, balancer} {
			// Each twin has its request's token.
			t.ways[replica] = append(t.ways[replica], way{to.URL, to.HTTPClient(cluster.Anonymous, cluster.HTTP2).Transport})
		}
	}
	return t
}

// close waits until every failure is recorded. The clients must have stopped.
func (t *twins) close() {
	t.running.Wait()
	for _, ways := range t.ways {
		for _, w := range ways {
			utilnet.CloseIdleConnectionsFor(w.transport)
		}
	}
}

// A twinned transport is one client's.
type twinned struct {
	*twins
	client history.Client
	next   http.RoundTripper
}

func (t twinned) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.paused.Load() {
		return t.next.RoundTrip(request)
	}
	copied, err := newTwin(request, t.recorder)
	if err != nil {
		return nil, err
	}
	f := &history.Failure{Request: describe(request, t.client, t.recorder.now())}
	wanted, drop := context.WithCancel(context.Background())
	answered := make(chan history.Answer, 1)
	t.running.Go(func() {
		defer drop()
		t.compare(wanted, f, copied, answered)
	})
	response, err := t.next.RoundTrip(request)
	answer := answerOf(request, response, err, t.recorder)
	// A watch has its deadline in its query, and leaves it to the server to give up.
	if limit := time.Duration(number(request.URL.Query().Get("timeoutSeconds"))) * time.Second; limit > 0 && answer.Return-f.Call >= limit {
		answer.GaveUp = true
	}
	answered <- answer
	if f.ServedBy(answer) {
		time.AfterFunc(twinGrace, drop)
	}
	return response, err
}

// compare sends a request's twins, and records them if it fails.
func (t *twins) compare(ctx context.Context, f *history.Failure, copied *twin, answered <-chan history.Answer) {
	// A direct client stays with one apiserver, be it healthy or not.
	own := t.ways[f.Replica][f.Process%apiservers]
	f.Beside = copied.send(ctx, own)
	f.Answer = <-answered
	failed, served := !f.ServedBy(f.Answer), f.ServedBy(f.Beside)
	if failed && served {
		var asking sync.WaitGroup
		if mayBePassedOn(f.Code) {
			f.Others = make([]int, apiservers)
			for i, server := range t.ways[0] {
				asking.Go(func() { f.Others[i] = copied.send(ctx, server).Code })
			}
		}
		// The cluster may have failed just after it served the first.
		f.After = copied.send(ctx, own)
		asking.Wait()
	}
	t.recorder.record(func(h *history.History) {
		if h.Twins.Sent++; served {
			h.Twins.Served++
		}
		if failed {
			h.Failures = append(h.Failures, *f)
		}
	})
}

// mayBePassedOn reports whether an error may be the answer of one apiserver alone, as for history that only it lacks.
func mayBePassedOn(code int) bool {
	return code != 0 && code != http.StatusLocked && code != http.StatusBadGateway && code != http.StatusServiceUnavailable
}

// A twin is a request's copy: the same credential, body and patience. That of a write is a dry run, which passes
// admission and reads storage, but commits nothing for the other checks to see.
type twin struct {
	recorder       *recorder
	method, target string
	header         http.Header
	body           []byte
	patience       time.Duration
}

func newTwin(request *http.Request, recorder *recorder) (*twin, error) {
	target := *request.URL
	if request.Method != http.MethodGet {
		query := target.Query()
		query.Set("dryRun", "All")
		target.RawQuery = query.Encode()
	}
	t := &twin{recorder: recorder, method: request.Method, target: target.RequestURI(), header: request.Header.Clone(), patience: readTimeout}
	if deadline, ok := request.Context().Deadline(); ok {
		t.patience = min(t.patience, time.Until(deadline))
	}
	if request.GetBody == nil {
		return t, nil
	}
	body, err := request.GetBody()
	if err == nil {
		t.body, err = io.ReadAll(body)
	}
	return t, err
}

func (t *twin) send(ctx context.Context, over way) history.Answer {
	ctx, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, t.method, over.url+t.target, bytes.NewReader(t.body))
	if err != nil {
		panic(err) // It is a copy of a valid one.
	}
	request.Header = t.header.Clone()
	response, err := over.transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
	}
	return answerOf(request, response, err, t.recorder)
}
