package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
)

func startEtcd(t *testing.T) (etcd *cluster.Etcd, address string) {
	t.Helper()
	etcd, err := cluster.StartEtcd(t.Context(), t.TempDir(), cluster.EtcdOptions{})
	must(t, err)
	t.Cleanup(etcd.Close)
	return etcd, strings.Replace(etcd.URLs()[0], "http://", "etcd://", 1)
}

func dial(t *testing.T, address string) *Etcd {
	t.Helper()
	journal, err := Dial(address)
	must(t, err)
	t.Cleanup(func() { _ = journal.Close() })
	return journal
}

func merge(t *testing.T, journal Journal, incident Incident) Incident {
	t.Helper()
	merged, err := journal.Merge(t.Context(), incident)
	must(t, err)
	return merged
}

func list(t *testing.T, journal Journal) []Incident {
	t.Helper()
	incidents, err := journal.Incidents(t.Context())
	must(t, err)
	return incidents
}

// contract is what every Journal does. Each case gets an empty one.
var contract = map[string]func(*testing.T, Journal){
	"an incident comes back whole": func(t *testing.T, journal Journal) {
		_, incident := sample()
		equal(t, incident, merge(t, journal, incident))
		equal(t, []Incident{incident}, list(t, journal))
	},
	"writers at once lose nothing": func(t *testing.T, journal Journal) {
		var writers sync.WaitGroup
		for i := range 8 {
			writers.Go(func() {
				if _, err := journal.Merge(t.Context(), Incident{ID: 1, Domain: CoreDomain, Sessions: []string{fmt.Sprint(i), "all"}}); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if all := list(t, journal); len(all) != 1 || len(all[0].Sessions) != 9 {
			t.Errorf("got %+v", all)
		}
	},
	"the first acknowledgement stays": func(t *testing.T, journal Journal) {
		open, first := Incident{ID: 1, Domain: CoreDomain}, Ack{Time: time.Unix(1, 0).UTC(), By: "first"}
		merge(t, journal, open)
		for _, ack := range []Ack{first, {Time: time.Unix(2, 0), By: "second", AllowPoisoned: true}} {
			_, err := Acknowledge(t.Context(), journal, 1, ack)
			must(t, err)
		}
		first.AllowPoisoned = true
		equal(t, first, merge(t, journal, open).Ack)
	},
	"an unknown id is an error": func(t *testing.T, journal Journal) {
		if _, err := Acknowledge(t.Context(), journal, 7, Ack{}); !errors.Is(err, ErrUnknownIncident) {
			t.Errorf("got %v", err)
		}
	},
	"old incidents expire, but never a domain's last": func(t *testing.T, journal Journal) {
		ack := Ack{Time: time.Unix(1, 0)}
		merge(t, journal, Incident{ID: 1, Domain: CoreDomain, Ack: ack})
		for epoch := range uint64(MaxIncidents + 5) {
			merge(t, journal, Incident{ID: epoch + 2, Domain: "noisy.example.com", Epoch: epoch, Ack: ack})
		}
		if all := list(t, journal); len(all) != MaxIncidents || all[0].ID != 1 || all[1].ID != 8 {
			t.Errorf("%d are left, from %+v", len(all), all[:2])
		}
	},
	"the largest incident fits": func(t *testing.T, journal Journal) {
		incident := Incident{ID: 1, Domain: CoreDomain}
		for range MaxLosses {
			object := deployment(rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text(), 1, Live)
			incident.Lost = append(incident.Lost, Loss{Object: object.Ref, Fate: Vanished})
		}
		merge(t, journal, incident)
		if got := list(t, journal)[0]; len(got.Lost) < MaxLosses/4 || len(got.Lost) < MaxLosses && len(got.Gaps) == 0 {
			t.Errorf("%d losses are left, and the gaps are %q", len(got.Lost), got.Gaps)
		}
	},
}

func TestBothJournalsKeepTheContract(t *testing.T) {
	_, address := startEtcd(t)
	for name, test := range contract {
		t.Run("file/"+name, func(t *testing.T) { test(t, open(t, newPath(t))) })
		t.Run("etcd/"+name, func(t *testing.T) { test(t, dial(t, address+"/"+rand.Text())) })
	}
}

func TestReplicasShareAnEtcd(t *testing.T) {
	etcd, address := startEtcd(t)
	one, other := dial(t, address), dial(t, address)
	merge(t, one, Incident{ID: 1, Domain: CoreDomain})
	equal(t, 1, merge(t, other, Incident{ID: 5, Domain: CoreDomain}).ID)
	equal(t, 2, merge(t, other, Incident{ID: 1, Domain: "example.com"}).ID)
	equal(t, 2, len(list(t, one)))

	_, err := etcd.Client.Put(t.Context(), "/pawl/incidents/core/1", "\x63")
	must(t, err)
	if _, err := one.Merge(t.Context(), Incident{Domain: CoreDomain, Epoch: 1}); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer value gave %v", err)
	}

	etcd.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := one.Incidents(ctx); err == nil || !strings.Contains(err.Error(), address) {
		t.Errorf("an etcd that is down gave %v", err)
	}
}

func TestTheSampleOfEverySharedFormatOpens(t *testing.T) {
	_, want := sample()
	if *writeSample {
		packed, err := pack(want)
		must(t, errors.Join(err, os.WriteFile(fmt.Sprintf("testdata/format-%d.etcd", format), packed, 0o600)))
	}
	for version := 1; version <= format; version++ {
		packed, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.etcd", version))
		must(t, err)
		got, err := unpack(packed)
		must(t, err)
		equal(t, want, got)
	}
}

func TestLedgerURLs(t *testing.T) {
	ca, _, err := cluster.NewCA("etcd").Write(t.TempDir(), "ca")
	must(t, err)
	for address, want := range map[string]string{
		"etcd://a:1":                     "[http://a:1] /pawl/incidents/",
		"etcd://a:1,[::1]:2/prod/":       "[http://a:1 http://[::1]:2] /prod/incidents/",
		"etcds://a:1":                    "[https://a:1] /pawl/incidents/",
		"etcd://a:1/prod?cafile=" + ca:   "[https://a:1] /prod/incidents/",
		"https://a:1":                    "does not begin with etcd://",
		"etcd://a":                       "not a host and a port",
		"etcd://root:secret@a:1":         "only by certificate",
		"etcd://a:1?ca=x":                `unknown option "ca"`,
		"etcd://a:1?cafile=" + ca + ".x": "no such file",
		"etcd://a:1?certfile=" + ca:      "KeyFile",
	} {
		config, prefix, err := parseURL(address)
		if got := fmt.Sprintf("%v %s %v", config.Endpoints, prefix, err); !strings.Contains(got, want) {
			t.Errorf("%s gave %s, want %s", address, got, want)
		}
	}
}
