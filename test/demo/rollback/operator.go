package main

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// An operator is a run of test/demo/operator.
type operator struct {
	*process.Process
	// held keeps it from listing Databases.
	held atomic.Bool
	// skipped is how much of its output await ignores.
	skipped int
}

func startOperator(ctx context.Context, c *cluster.Cluster, against cluster.Endpoint) (*operator, error) {
	program, err := binaries.Build(ctx, "./test/demo/operator")
	if err != nil {
		return nil, err
	}
	as := cluster.User(0)
	if _, err := c.Grant(ctx, as, "", cluster.Rule("*", "*", "databases", "statefulsets", "persistentvolumeclaims")); err != nil {
		return nil, err
	}
	o, files := &operator{}, filepath.Join(c.Dir, "operator")
	if err := c.Intercept(against, o.delayDatabases).WriteKubeconfig(files+".kubeconfig", as); err != nil {
		return nil, err
	}
	if o.Process, err = process.Start(files+".log", []string{"KUBECONFIG=" + files + ".kubeconfig"}, program); err != nil {
		return nil, err
	}
	return o, nil
}

// delayDatabases decides a race that client-go leaves to chance: which informer is the first to list again.
func (o *operator) delayDatabases(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	query := r.URL.Query()
	lists := strings.HasSuffix(r.URL.Path, "/databases") && (!query.Has("watch") || query.Has("sendInitialEvents"))
	for lists && o.held.Load() && r.Context().Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	forward.ServeHTTP(w, r)
}

// await waits until the operator prints a line that matches, and returns the pattern's groups.
func (o *operator) await(ctx context.Context, pattern string) (groups []string, err error) {
	line := regexp.MustCompile(`(?m)^` + pattern + `\n`)
	err = o.Await(ctx, func(context.Context) error {
		match := line.FindStringSubmatch(o.Log()[o.skipped:])
		if match == nil {
			return errors.New("it has not printed " + pattern)
		}
		groups = match[1:]
		return nil
	})
	return groups, err
}

// skipOutput makes await ignore what the operator has printed so far.
func (o *operator) skipOutput() { o.skipped = strings.LastIndexByte(o.Log(), '\n') + 1 }
