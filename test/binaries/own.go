package binaries

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/pawl-proxy/pawl/test/process"
)

var ownBuilds sync.Map // A package's path, and a func() (string, error) that builds it once.

// Build compiles a main package of this checkout, such as "./cmd/pawl", into bin/test, once in each process. If the
// calling program has the race detector, so has the result.
func Build(ctx context.Context, pkg string) (string, error) {
	once, _ := ownBuilds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		// Later callers share the result, so the first must not cancel it.
		return buildOwn(context.WithoutCancel(ctx), pkg)
	}))
	return once.(func() (string, error))()
}

// RaceDetector reports whether this program was built with -race.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func buildOwn(ctx context.Context, pkg string) (string, error) {
	root, err := ModuleRoot(ctx)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin", "test")
	if RaceDetector() {
		dir += "-race"
	}
	program := filepath.Join(dir, path.Base(pkg))
	return program, locked(program+".lock", func() error {
		// go build leaves a binary that is up to date alone.
		build := process.Command(ctx, "go", "build", fmt.Sprintf("-race=%t", RaceDetector()), "-o", program, pkg)
		build.Dir = root
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
		return nil
	})
}
