package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// recordMisses notes what a pawl has counted. It is for the end of that pawl's life, with which the counts go.
func (r *run) recordMisses(ctx context.Context, replica int) error {
	metrics, err := r.pawls[replica].Scrape(ctx, "/metrics")
	if err != nil {
		return err
	}
	missed := func(metric string) int {
		found := regexp.MustCompile(`(?m)^` + metric + `\{.*outcome="missed".*\} (\d+)$`).FindStringSubmatch(metrics)
		if found == nil {
			err = errors.Join(err, fmt.Errorf("/metrics has no misses in %s", metric))
			return 0
		}
		return int(number(found[1]))
	}
	misses := history.Misses{Replica: replica, Acquisitions: missed("pawl_stale_acquisitions_total"), Answers: missed("pawl_early_answers_total")}
	r.recorder.record(func(h *history.History) { h.Misses = append(h.Misses, misses) })
	return err
}
