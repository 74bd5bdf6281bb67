package ledger

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestAJournalInTheGuardedEtcdIsToldFromAnInnocentOne(t *testing.T) {
	etcd, address := startEtcd(t)
	_, err := etcd.Client.Put(t.Context(), "/custom/namespaces/kube-system", "k8s\x00...uid-of-a...")
	must(t, err)
	uid := func(uid string) func(context.Context) string { return func(context.Context) string { return uid } }
	// header is that of an etcd with the journal's cluster ID, which is so many revisions ahead of it.
	header := func(ahead int64) func(context.Context) (*etcdserverpb.ResponseHeader, error) {
		return func(ctx context.Context) (*etcdserverpb.ResponseHeader, error) {
			got, err := etcd.Client.Get(ctx, "any")
			must(t, err)
			got.Header.Revision += ahead
			return got.Header, nil
		}
	}
	for name, c := range map[string]struct {
		Guarded
		evidence string
	}{
		"the same endpoint":             {Guarded{Endpoints: []string{"http://127.0.0.1:1", etcd.URLs()[0] + "/"}}, "is in --etcd-endpoints"},
		"the same etcd by a new name":   {Guarded{Header: header(0)}, "cluster ID"},
		"this cluster's keys":           {Guarded{Prefix: "/custom", UID: uid("uid-of-a")}, "kube-system"},
		"another etcd with the same ID": {Guarded{Header: header(100)}, ""},
		"another cluster's keys":        {Guarded{Prefix: "/custom", UID: uid("uid-of-b")}, ""},
		"no keys":                       {Guarded{}, ""},
	} {
		err := dial(t, address).Apart(t.Context(), c.Guarded)
		if c.evidence == "" && err != nil || c.evidence != "" && (!errors.Is(err, ErrGuarded) || !strings.Contains(err.Error(), c.evidence)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := dial(t, address).Apart(t.Context(), Guarded{Prefix: "/custom", UID: uid("")}); err == nil || errors.Is(err, ErrGuarded) {
		t.Errorf("while the cluster is down: got %v, want to ask again", err)
	}
}
