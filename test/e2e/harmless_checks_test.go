package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

func TestHarmlessKMSOutage(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2, KMS: true})
	upstream, other := c.APIServers[0].Endpoint, c.APIServers[1].Endpoint
	u := newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: []cluster.Endpoint{upstream}}))
	secrets := "/api/v1/namespaces/" + u.namespace + "/secrets"
	u.succeed(t, post(secrets, `{"metadata": {`+stepMetadata(0)+`}}`))
	wantSecretFails := func(t *testing.T, from rawClient) {
		t.Helper()
		answer := from.do(t, rawRequest{path: secrets + "/subject"})
		if answer.code != http.StatusInternalServerError || !strings.Contains(string(answer.body), "failed to decrypt DEK") {
			t.Errorf("%s gave %s, want the apiserver's failure to decrypt", from.url, answer)
		}
	}

	connect(t, other, cluster.Admin).succeed(t, rawRequest{path: secrets + "/subject"}) // It must be able to change it.
	c.KMS.Stop()
	// The upstream remembers its own data key, and needs the plugin for another apiserver's.
	connect(t, other, cluster.Admin).succeed(t, stepPatch(secrets+"/subject", 1))
	direct := connect(t, upstream, cluster.Admin)
	wantSecretFails(t, direct)
	u.wantStep(t, direct, u.collection)

	// Until a write succeeds, the Secret is the newest object that pawl knows, and so the first that a check reads.
	t.Run("first reads", u.wantFirstReads)
	t.Run("Secrets", func(t *testing.T) {
		wantSecretFails(t, u.rawClient)
		wantSecretFails(t, connect(t, u.pawl.Endpoint, cluster.Admin))
	})
	u.restartPawl(t, "secrets")
	t.Run("after a restart", func(t *testing.T) {
		wantSecretFails(t, u.rawClient)
		u.wantServed(t)
		u.pawl.wantIncidents(t, 0)
	})
	wantRestoreFenced(t, c, map[string]*patron{"a restore is fenced": u})
}

// An ownFault is a way for pawl's own credential to stop working.
type ownFault struct {
	as     cluster.Credential
	begin  func(t *testing.T, grant string)
	code   int // What a request with that credential then gets.
	caveat string
}

func ownFaults(t *testing.T, c *cluster.Cluster) map[string]ownFault {
	starved := func(as cluster.Credential, overflow cluster.Overflow) ownFault {
		return ownFault{as: as, code: http.StatusTooManyRequests, caveat: "PartlyChecked", begin: func(t *testing.T, _ string) {
			_, err := c.Starve(t.Context(), as, overflow)
			must(t, err)
		}}
	}
	account, err := c.ServiceAccount(t.Context(), "default", "pawl")
	must(t, err)
	return map[string]ownFault{
		"rejected": starved(cluster.User(1), cluster.Reject),
		"queued":   starved(cluster.User(2), cluster.Queue),
		"rights revoked": {as: cluster.User(3), code: http.StatusForbidden, begin: func(t *testing.T, grant string) {
			must(t, c.Revoke(t.Context(), cluster.User(3), "", grant))
		}},
		// No token that an apiserver issues expires within ten minutes. This one gets the same answer.
		"token invalid": {as: account, code: http.StatusUnauthorized, begin: func(t *testing.T, _ string) {
			connect(t, c.APIServers[0].Endpoint, cluster.Admin).succeed(t,
				rawRequest{method: http.MethodDelete, path: "/api/v1/namespaces/default/serviceaccounts/pawl"})
		}},
		"certificate expired": {as: c.CA.ClientUntil(time.Now().Add(10*time.Second), "pawl"), code: http.StatusUnauthorized, begin: func(*testing.T, string) {}},
	}
}

func TestHarmlessOwnCredential(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	at := c.APIServers[0].Endpoint
	_, err := pawltest.Binary(t.Context()) // Its build must not use up the certificate.
	must(t, err)
	faults, patrons, cases := ownFaults(t, c), map[string]*patron{}, map[string]func(*testing.T){}
	for name, fault := range faults {
		grant, err := c.Grant(t.Context(), fault.as, "", allRights)
		must(t, err)
		u := newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), As: fault.as}))
		patrons[name+" is fenced after a restore"] = u
		cases[name] = func(t *testing.T) {
			fault.begin(t, grant)
			// A request leaves the queue after a quarter of its timeout.
			awaitCode(t, connect(t, at, fault.as), u.path+"?timeout=1s", fault.code)
			u.wantStep(t, connect(t, at, cluster.Admin), u.path)

			u.wantServed(t)
			if fault.caveat != "" {
				u.pawl.wantCaveat(t, fault.caveat)
			}
			u.restartPawl(t, "configmaps")
			u.write(t, u.rawClient)
			u.wantServed(t)
			u.pawl.wantIncidents(t, 0)
		}
	}
	concurrently(t, cases, func(t *testing.T, test func(*testing.T)) { test(t) })
	wantRestoreFenced(t, c, patrons)
}

func TestHarmlessOwnCredentialAfterAnIncident(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{APIServers: 2})
	faults, patrons := ownFaults(t, c), map[string]*patron{}
	for _, name := range []string{"rejected", "queued"} {
		grant(t, c, faults[name].as, allRights)
		patrons[name] = newPatron(t, c, startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), As: faults[name].as}))
	}
	wantRestoreFenced(t, c, patrons)
	// pawl prefers the first, which stays poisoned.
	must(t, c.APIServers[1].Restart(t.Context()))
	for _, u := range patrons {
		u.pawl.ack(t, u.pawl.wantIncidents(t, 1), false)
	}
	concurrently(t, map[string]string{"rejected again": "rejected", "queued again": "queued"}, func(t *testing.T, name string) {
		u, cached := patrons[name], patrons[name].collection+"?resourceVersion=0"
		faults[name].begin(t, "")
		u.pawl.crash(t)
		u.wantStep(t, connect(t, c.APIServers[0].Endpoint, cluster.Admin), cached)
		u.step--
		u.wantStep(t, connect(t, u.pawl.Endpoint, cluster.Admin), cached)
	})
}
