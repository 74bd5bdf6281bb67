package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

type childrenCase struct {
	framework       string
	cached, guarded bool

	pawl   *pawltest.Pawl
	family *family
}

func TestLaggingEventsMakeNoDuplicateChild(t *testing.T) {
	t.Parallel()
	borrowLagging(t)
	s := sharedStage(t)
	cases := map[string]*childrenCase{}
	for _, framework := range []string{"client-go", "controller-runtime"} {
		for watch, cached := range map[string]bool{"cached": true, "relayed": false} {
			for flag, guarded := range map[string]bool{"without": false, "with": true} {
				c := &childrenCase{framework: framework, cached: cached, guarded: guarded}
				c.start(t, s)
				cases[fmt.Sprintf("%s %s %s the flag", framework, watch, flag)] = c
			}
		}
	}
	// Only now, because a cache that lags takes no new watch.
	s.lagging.Relay.Delay(eventLag)
	defer s.lagging.Relay.Heal()
	concurrently(t, cases, func(t *testing.T, c *childrenCase) {
		f, raise := c.family, c.family.raiseDuplicates
		if c.guarded {
			raise = f.raise
		}
		must(t, raise(t.Context(), 8, narrate(t)))
		t.Logf("%d Databases got %d Pods", f.parents, f.children)
		if duplicated := f.children > f.parents; duplicated == c.guarded {
			t.Error("there should be duplicates without the flag, and only then")
		}
		f.operator.stop()
		c.expectWatchServed(t)
	})
}

func (c *childrenCase) start(t *testing.T, s *stage) {
	namespace, err := s.newNamespace(t.Context())
	must(t, err)
	// The operator's own pod is kept out of the namespace in which Pods are counted.
	pod := newPod(t, s, "default", namespace)
	flags := []string{"--cache=none"}
	if c.cached {
		// This caches one namespace. Among the Pods that other tests leave, a watch of so few would be forwarded.
		flags = []string{"--cache=auto"}
	}
	if c.guarded {
		flags = append(flags, "--events-first="+pod.User)
	}
	if c.pawl = serve(t, s.lagging, flags...); c.cached {
		c.fillCache(t, pod, namespace)
	}
	operator, err := s.backups(t.Context(), c.framework)
	must(t, err)
	c.family, err = s.startFamily(t.Context(), namespace, operator, route{endpoint: c.pawl.Endpoint, as: pod})
	must(t, err)
	t.Cleanup(c.family.operator.stop)
}

// fillCache lists Pods, in protobuf as the operators do, until the cache answers.
func (c *childrenCase) fillCache(t *testing.T, as cluster.Credential, namespace string) {
	client := c.pawl.HTTPClient(as, cluster.HTTP2)
	defer client.CloseIdleConnections()
	must(t, c.pawl.Await(t.Context(), func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.pawl.URL+"/api/v1/namespaces/"+namespace+"/pods", http.NoBody)
		must(t, err)
		request.Header.Set("Accept", runtime.ContentTypeProtobuf)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.Header.Get("Pawl-Read") != "cache" {
			return errors.New("the list was forwarded")
		}
		return nil
	}))
}

// expectWatchServed checks that the case took the path that it is named for. pawl counts a watch when it has ended.
func (c *childrenCase) expectWatchServed(t *testing.T) {
	served := "forwarded|upgraded"
	if c.cached {
		served = "cache"
	}
	counted := regexp.MustCompile(`pawl_requests_total\{code="200",served="(` + served + `)",verb="watch"\} [1-9]`)
	must(t, c.pawl.Await(t.Context(), func(ctx context.Context) error {
		metrics, err := c.pawl.Scrape(ctx, "/metrics")
		if err == nil && !counted.MatchString(metrics) {
			return fmt.Errorf("no watch was served as %q", served)
		}
		return err
	}))
}

func TestTheDemoShowsDuplicateChildrenAndThenNone(t *testing.T) {
	t.Parallel()
	borrowLagging(t)
	expectStory(t, duplicateChildren, `Without the flag.*DUPLICATES: \d+ Pods for \d+ Databases`+
		`.*With it: pawl run --events-first=.*no duplicate: 3 Pods for 3 Databases`)
}
