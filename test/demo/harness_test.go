package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

var shared struct {
	once  sync.Once
	stage *stage
	err   error
	// lagging is held by the test that sets the lagging apiserver's fault.
	lagging sync.Mutex
}

func TestMain(m *testing.M) {
	code := m.Run()
	if shared.stage != nil {
		if err := shared.stage.cluster.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "close the shared cluster:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// sharedStage is for tests that keep to a newNamespace.
func sharedStage(t *testing.T) *stage {
	t.Helper()
	shared.once.Do(func() { shared.stage, shared.err = setStage(context.Background(), io.Discard) })
	must(t, shared.err)
	return shared.stage
}

// borrowLagging gives a test the lagging apiserver to itself.
func borrowLagging(t *testing.T) {
	shared.lagging.Lock()
	t.Cleanup(shared.lagging.Unlock)
}

// expectStory plays a scene of the demo, and matches what it prints.
func expectStory(t *testing.T, scene func(context.Context, *stage) error, story string) {
	t.Helper()
	var out strings.Builder
	s := *sharedStage(t)
	s.out = &out
	if err := scene(t.Context(), &s); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if !regexp.MustCompile("(?s)" + story).MatchString(out.String()) {
		t.Errorf("the demo does not show both outcomes:\n%s", &out)
	}
}

func narrate(t *testing.T) narrator { return narrator{t.Output(), time.Now()} }

func serve(t *testing.T, server *cluster.APIServer, flags ...string) *pawltest.Pawl {
	t.Helper()
	return pawltest.New(t, pawltest.Options{Upstreams: []cluster.Endpoint{server.Endpoint}, Flags: flags})
}

// newPod returns the token of a pod that may do anything.
func newPod(t *testing.T, s *stage, namespace, name string) cluster.Credential {
	t.Helper()
	pod, err := s.cluster.Pod(t.Context(), namespace, name)
	must(t, err)
	_, err = s.cluster.Grant(t.Context(), pod, "", cluster.Rule("*", "*", "*"))
	must(t, err)
	return pod
}

// concurrently runs all cases at once. They mostly wait, and t.Parallel would run only as many as there are cores.
func concurrently[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	t.Helper()
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
