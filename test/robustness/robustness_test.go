package main

import (
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/pawl-proxy/pawl/test/robustness/validate"
)

// shortSeed has the cache on, stalls an apiserver, kills a pawl, and restores etcd without a slow restart of any apiserver.
const shortSeed = 76

func TestAShortRunBreaksTheGuaranteesOnlyWithoutPawl(t *testing.T) {
	klog.SetLogger(logr.Discard())
	c, err := startCluster(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	play := func(t *testing.T, direct bool) outcome {
		t.Helper()
		o := options{seed: shortSeed, pause: 50 * time.Millisecond, relist: 2 * time.Second, brief: true, direct: direct, log: t.Logf}
		out, err := record(t.Context(), c, o, (*run).play)
		if err != nil {
			t.Fatal(err)
		}
		out.violations = validate.Check(out.history)
		t.Log("\n" + out.String())
		return out
	}

	t.Run("with pawl", func(t *testing.T) {
		out := play(t, false)
		if writes, deletes := validate.Refusals(out.history); writes == 0 || deletes == 0 {
			t.Errorf("pawl refused %d writes on the lost history and %d deletes of restored objects, want some of each", writes, deletes)
		}
		if len(out.violations) > 0 {
			dir, err := out.save(os.TempDir(), shortSeed)
			t.Errorf("%d violations; saved in %s (%v)", len(out.violations), dir, err)
		}
	})
	t.Run("without", func(t *testing.T) {
		out := play(t, true)
		for _, guarantee := range []error{validate.ErrFreshStart, validate.ErrMonotonic, validate.ErrSafeRecovery} {
			if out.count(guarantee) == 0 {
				t.Errorf("no violation of %q was found", guarantee)
			}
		}
		dir, err := out.save(t.TempDir(), shortSeed)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := recheck(dir); err != nil || len(again.violations) != len(out.violations) {
			t.Errorf("the saved history has %d violations (%v), want %d", len(again.violations), err, len(out.violations))
		}
	})
}
