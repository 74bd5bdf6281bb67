package e2e

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// limitFiles makes every write of pawl's fail that goes past a size, as on a full disk.
func limitFiles(t *testing.T, p *pawltest.Pawl, size uint64) {
	t.Helper()
	must(t, unix.Prlimit(p.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
}

func TestRescueThroughAStopACrashAndAFullDisk(t *testing.T) {
	t.Parallel()
	// After a plain restore the apiserver has the objects, so those pawls do without the cache.
	for name, c := range map[string]struct {
		cache string
		count int
	}{"bumped": {"configmaps", scaledForRace(3000)}, "plain": {"none", 300}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newRescueSite(t, cluster.Options{}, nil)
			collection := s.fill(t, "bulk", c.count, 100)
			start := func() *pawltest.Pawl { return startPawl(t, s.Endpoints(), "--cache="+c.cache, "--drain-period=100ms") }
			stopped, killed, full := start(), start(), start()
			s.mark(t, stopped, killed, full)
			for _, p := range []*pawltest.Pawl{stopped, killed, full} {
				if c.cache != "none" {
					awaitCached(t, connect(t, p.Endpoint, cluster.Admin), rawRequest{path: collection, accept: acceptProtobuf})
				}
			}
			limitFiles(t, full, 1)
			must(t, rescueRestores[name](t.Context(), s.Etcd, s.snapshot))

			concurrently(t, map[string]func(*testing.T){
				"a stop half a second after the fence": func(t *testing.T) {
					awaitRescueLog(t, stopped, logFenced)
					time.Sleep(500 * time.Millisecond)
					stopped.Stop()
					e := exportManifests(t, stopped)
					if e.ExitCode != 0 { // On a slow machine the stop outruns the comparison, and the export says so.
						wantOutput(t, e.Result, 1, "missing: ")
						t.Log("the stopped pawl's export is partial:", e.Stderr)
						must(t, stopped.Restart(t.Context()))
						e = awaitWholeExport(t, stopped)
					}
					e.wantFilled(t, c.count)
				},
				"kill -9 in the middle": func(t *testing.T) {
					awaitRescueLog(t, killed, logFenced)
					// The cache is safe once it has been set aside, which comes before the file of copies is made.
					for ; ; time.Sleep(time.Millisecond) {
						if files, _ := filepath.Glob(filepath.Join(killed.StateDir, "manifests", "*", "copies")); len(files) > 0 {
							break
						}
						must(t, t.Context().Err())
					}
					killed.Kill()
					wantOutput(t, exportManifests(t, killed).Result, 1, "the rescue is not over")
					must(t, killed.Restart(t.Context()))
					awaitWholeExport(t, killed).wantFilled(t, c.count)
				},
				"a disk that is full for a while": func(t *testing.T) {
					awaitDelay := func(text string) {
						eventually(t, func(context.Context) error {
							return lacking(exportManifests(t, full).Stderr, "make room on its disk", text)
						})
					}
					awaitDelay("there is no manifest")
					limitFiles(t, full, 64<<10)
					awaitDelay("the export is partial")
					limitFiles(t, full, unix.RLIM_INFINITY)
					awaitWholeExport(t, full).wantFilled(t, c.count)
				},
			}, func(t *testing.T, test func(*testing.T)) { test(t) })
		})
	}
}
