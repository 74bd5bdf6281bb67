package witness

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-proxy/pawl/consistency"
)

// keysPerPage bounds one answer from etcd while a State is compared.
const keysPerPage = 2000

var (
	// ErrEmpty reports a collection without objects, which looks the same in any etcd.
	ErrEmpty = errors.New("an empty collection cannot show that this is the apiservers' etcd")
	// ErrMismatch reports an etcd that does not hold what the apiservers serve.
	ErrMismatch = errors.New("etcd holds other objects than the apiservers serve; check --etcd-endpoints and --etcd-prefix")
)

// A State is what the apiservers say that a collection held at one revision.
type State struct {
	Revision consistency.Revision
	Objects  int
	// Holds reports whether the object namespace/name is in the state, at that revision of its own.
	Holds func(key string, revision consistency.Revision) bool
}

// Follow watches a collection from a state on, until Close or until etcd is lost.
//
// A witness of the wrong etcd, or of the wrong keys, would say for ever that nothing has changed.
// So it starts only if etcd holds exactly that state. The context bounds this check alone.
func (w *Witness) Follow(ctx context.Context, c Collection, state State) (*Watch, error) {
	if state.Objects == 0 {
		return nil, ErrEmpty
	}
	directory := w.directory(c)
	prefix := directory
	if c.Namespace != "" {
		prefix += c.Namespace + "/"
	}
	// The stream opens first, so that it is lost if etcd restarts after the comparison.
	watch, err := w.open(ctx, prefix, state.Revision)
	if err == nil {
		if err = w.compare(ctx, directory, prefix, state); err != nil {
			watch.Close()
			return nil, err
		}
	}
	return watch, err
}

func (w *Witness) compare(ctx context.Context, directory, prefix string, state State) error {
	found := 0
	for from, more := prefix, true; more; {
		page, err := w.client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)),
			clientv3.WithRev(int64(state.Revision)), clientv3.WithKeysOnly(), clientv3.WithLimit(keysPerPage))
		if err != nil {
			return fmt.Errorf("reading the keys under %s: %w", prefix, err)
		}
		for _, kv := range page.Kvs {
			if !state.Holds(strings.TrimPrefix(string(kv.Key), directory), consistency.Revision(kv.ModRevision)) {
				return ErrMismatch
			}
			from = string(kv.Key) + "\x00"
		}
		found, more = found+len(page.Kvs), page.More
	}
	if found != state.Objects {
		return ErrMismatch
	}
	return nil
}

// open starts a watch on a stream of its own. clientv3's Watcher is not used because it resumes
// without a word, and after a restore a resumed watch skips writes.
func (w *Witness) open(ctx context.Context, prefix string, from consistency.Revision) (*Watch, error) {
	life, cancel := context.WithCancel(clientv3.WithRequireLeader(w.client.Ctx()))
	defer context.AfterFunc(ctx, cancel)()
	stream, err := etcdserverpb.NewWatchClient(w.client.ActiveConnection()).Watch(life)
	if err == nil {
		// Starting one revision later could be in the future, where etcd ignores progress requests.
		err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
			CreateRequest: &etcdserverpb.WatchCreateRequest{
				Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), StartRevision: int64(from),
			},
		}})
	}
	if err != nil {
		cancel()
		return nil, fmt.Errorf("watching %s in etcd: %w", prefix, err)
	}
	return newWatch(w.client, stream, cancel, prefix, from), nil
}
