package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/test/process"
)

// connections is how many clients read at once, each with one request in flight.
const connections = 4

const readSize = 256 << 10

// A runner is a contender with its connections, ready to answer one query.
type runner struct {
	contender
	query query
	conns []connection
	close func()
	size  int // of an answer that was checked against the apiserver's

	rates, costs    []float64 // of each turn: answers a second, CPU microseconds an answer
	answers, cached atomic.Int64
}

// prepare warms a contender up, and checks that it gives the objects that the apiserver gives.
func (r *rig) prepare(ctx context.Context, c contender, want answer) (_ *runner, err error) {
	run := &runner{contender: c, query: want.query}
	if run.conns, run.close, err = c.connectMany(connections); err != nil {
		return nil, err
	}
	var got answer
	for i, conn := range run.conns {
		if i > 0 && c.name != "pawl" {
			// Only pawl remembers anything of a connection. The others just need it open.
			_, err = conn.fetch(ctx, r.sample.get(want.encoding))
		} else {
			got, err = conn.fetchHot(ctx, want.query, c.name == "pawl")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
	}
	run.size = len(got.body)
	gotUIDs, _, gotErr := got.content()
	wantUIDs, _, wantErr := want.content()
	// A cluster that is not the benchmark's own changes under it.
	if len(gotUIDs) == 0 || !slices.Equal(gotUIDs, wantUIDs) && (r.cluster != nil || !near(len(gotUIDs), len(wantUIDs))) {
		return nil, errors.Join(fmt.Errorf("%s gave %d pods for %s, and the apiserver %d", c.name, len(gotUIDs), want.query, len(wantUIDs)), gotErr, wantErr)
	}
	return run, nil
}

// fetchHot repeats a query, if need be until pawl's cache answers it.
func (c connection) fetchHot(ctx context.Context, q query, mustBeCached bool) (a answer, err error) {
	if !mustBeCached {
		return c.fetch(ctx, q)
	}
	err = process.Poll(ctx, func(ctx context.Context) error {
		if a, err = c.fetch(ctx, q); err == nil && !cached(a.header) {
			return errors.New(`the cache does not answer; "pawl status" says why`)
		}
		return err
	})
	return a, err
}

// near allows for writes, which change the size of an answer a little.
func near(a, b int) bool { return math.Abs(float64(a-b)) <= 0.15*float64(b) }

// turn reads as fast as it can for a window.
func (run *runner) turn(ctx context.Context, window time.Duration) error {
	var clients errgroup.Group
	rates := make([]float64, len(run.conns))
	before, cpu, begun := run.answers.Load(), run.cpu(), time.Now()
	for i, conn := range run.conns {
		clients.Go(func() error {
			buffer := make([]byte, readSize)
			for n := 1.0; time.Since(begun) < window; n++ {
				if err := run.once(ctx, conn, buffer); err != nil {
					return err
				}
				rates[i] = n / time.Since(begun).Seconds()
			}
			return nil
		})
	}
	err := clients.Wait()
	total := 0.0
	for _, rate := range rates {
		total += rate
	}
	run.rates = append(run.rates, total)
	run.costs = append(run.costs, micros(run.cpu()-cpu)/float64(run.answers.Load()-before))
	return err
}

// once reads one answer, and checks its status and size.
func (run *runner) once(ctx context.Context, conn connection, buffer []byte) error {
	response, err := conn.open(ctx, run.query)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	size := 0
	for err == nil {
		var n int
		n, err = response.Body.Read(buffer)
		size += n
	}
	if !errors.Is(err, io.EOF) || !near(size, run.size) {
		return fmt.Errorf("%s gave %d bytes for %s, not %d: %w", run.name, size, run.query, run.size, err)
	}
	if run.answers.Add(1); cached(response.Header) {
		run.cached.Add(1)
	}
	return nil
}

// race lets the contenders take turns at a query, so that a change in the machine's load falls on all.
func (r *rig) race(ctx context.Context, scenario string, q query, contenders []contender) error {
	if !strings.Contains(q.String(), r.match) {
		return nil
	}
	want, err := r.apiserver.fetch(ctx, q)
	if err != nil {
		return err
	}
	var runners []*runner
	for _, c := range contenders {
		run, err := r.prepare(ctx, c, want)
		if err != nil {
			return err
		}
		defer run.close()
		runners = append(runners, run)
	}
	for round := range r.rounds {
		for i := range runners {
			if err := runners[(i+round)%len(runners)].turn(ctx, r.window); err != nil {
				return err
			}
		}
	}
	for _, run := range runners {
		r.report.measure(scenario, q.String(), run.name, perSecond, median(run.rates))
		if len(run.processes) > 0 {
			r.report.measure(scenario, q.String(), run.name, cpuMicros, median(run.costs))
		}
		if run.name == "pawl" {
			r.report.measure(scenario, q.String(), run.name, "share from the cache", float64(run.cached.Load())/float64(run.answers.Load()))
		}
	}
	if r.profile {
		return r.saveProfile(ctx, scenario+", "+q.String(), runners[0])
	}
	return nil
}

// saveProfile gives pawl one more turn, which does not count.
func (r *rig) saveProfile(ctx context.Context, name string, pawl *runner) error {
	const seconds = 3
	var load errgroup.Group
	load.Go(func() error { return pawl.turn(ctx, seconds*time.Second) })
	profile, err := r.pawl.Scrape(ctx, fmt.Sprint("/debug/pprof/profile?seconds=", seconds))
	path := filepath.Join(r.out, strings.NewReplacer(", ", "-", " ", "-").Replace(name)+".pprof")
	return errors.Join(err, load.Wait(), os.MkdirAll(r.out, 0o755), os.WriteFile(path, []byte(profile), 0o644))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
