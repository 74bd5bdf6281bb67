package main

import (
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/pawl-proxy/pawl/test/robustness/validate"
)

// shortSeed has the cache on.
const shortSeed = 76

// shortScript restores etcd without a slow restart of any apiserver. Each fault of pawl's credential outlasts the second
// between two checks.
var shortScript = []round{
	{{{"stall", 1, 3 * time.Second}}, {{killPawl, 1, 900 * time.Millisecond}, {"slow-clients", 0, time.Second}}},
	{
		{{"move-leader", 0, 0}, {"expire-pawl", 0, 1500 * time.Millisecond}, {"revoke-pawl", 0, 1500 * time.Millisecond}},
		{{"slow-upstreams", 0, 800 * time.Millisecond}, {"cut-clients", 0, 800 * time.Millisecond}},
		{{"freeze-leader", 0, 300 * time.Millisecond}},
	},
	{{{"restore-bumped", 0, 0}}},
}

func TestAShortRunBreaksTheGuaranteesOnlyWithoutPawl(t *testing.T) {
	klog.SetLogger(logr.Discard())
	c, err := startPlane(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	play := func(t *testing.T, direct bool) outcome {
		t.Helper()
		o := options{
			seed: shortSeed, script: shortScript, pause: 50 * time.Millisecond, relist: 2 * time.Second, brief: true, direct: direct, log: t.Logf,
		}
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
		var guards validate.Guards
		if guards.Add(out.history); guards.Frozen == 0 || guards.Refused == 0 || guards.Checked == 0 || guards.Awaited == 0 {
			t.Errorf("got %+v, want a frozen leader, a refused write, a checked hand-over and an awaited answer", guards)
		}
		if out.history.Twins.Served == 0 || len(out.history.Failures) == 0 {
			t.Errorf("%d twins were served and %d failures recorded, want some of each", out.history.Twins.Served, len(out.history.Failures))
		}
		if len(out.violations) > 0 {
			dir, err := out.save(os.TempDir(), shortSeed)
			t.Errorf("%d violations; saved in %s (%v)", len(out.violations), dir, err)
		}
	})
	t.Run("without", func(t *testing.T) {
		out := play(t, true)
		for _, guarantee := range []error{validate.ErrFreshStart, validate.ErrMonotonic, validate.ErrSafeRecovery, validate.ErrOneLeader} {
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
