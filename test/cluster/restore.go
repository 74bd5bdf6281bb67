package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/process"
)

// Snapshot saves the store, with every write that has been answered, and returns the file.
func (e *Etcd) Snapshot(ctx context.Context) (string, error) {
	running := slices.IndexFunc(e.Members, func(m *Member) bool { return m.Running() })
	if running < 0 {
		return "", errors.New("a snapshot needs a running member")
	}
	client, err := clientOfMember(e.Members[running].URL())
	if err != nil {
		return "", err
	}
	defer client.Close()
	// A member saves only what it has applied, and a quorum read makes it catch up.
	if _, err := client.Get(ctx, "/"); err != nil {
		return "", err
	}
	stream, err := client.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	file, err := os.CreateTemp(e.dir, "snapshot-*.db")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, stream)
	return file.Name(), errors.Join(err, file.Close())
}

// Restore replaces the store with a snapshot, by "etcdutl snapshot restore". Apiservers are left as they are.
func (e *Etcd) Restore(ctx context.Context, snapshot string) error { return e.restore(ctx, snapshot) }

// RestoreBumped is Restore with --bump-revision and --mark-compacted, as Kubernetes' documentation advises.
func (e *Etcd) RestoreBumped(ctx context.Context, snapshot string, bump int64) error {
	return e.restore(ctx, snapshot, fmt.Sprintf("--bump-revision=%d", bump), "--mark-compacted")
}

// Wipe restarts etcd with empty data directories.
func (e *Etcd) Wipe(ctx context.Context) error {
	if err := e.erase(); err != nil {
		return err
	}
	return e.Start(ctx)
}

func (e *Etcd) restore(ctx context.Context, snapshot string, flags ...string) error {
	etcdutl, err := binaries.Path(ctx, binaries.Etcdutl, "")
	if err != nil {
		return err
	}
	if err := e.erase(); err != nil {
		return err
	}
	for _, member := range e.Members {
		args := slices.Concat([]string{"snapshot", "restore", snapshot}, e.identityFlags(member), flags)
		if out, err := process.Command(ctx, etcdutl, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("etcdutl snapshot restore: %w\n%s", err, out)
		}
	}
	return e.Start(ctx)
}

func (e *Etcd) erase() error {
	e.Stop()
	for _, member := range e.Members {
		if err := os.RemoveAll(e.dataDir(member)); err != nil {
			return err
		}
	}
	return nil
}
