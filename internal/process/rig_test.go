package process

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/bubble"
)

// The lost history reached highWater, and the restore brought back the volume "restored".
const highWater = 100

var (
	parents = ledger.Resource{Group: "example.com", Name: "parents"}
	volumes = ledger.Resource{Name: "volumes"}
	widgets = ledger.Resource{Group: "aggregated.example.com", Name: "widgets"}
	leases  = ledger.Resource{Group: "coordination.k8s.io", Name: "leases"}

	change         = Write{Object: ledger.Key{Resource: volumes, Name: "restored"}}
	deleteRestored = Write{Effect: Deletes, Object: change.Object}
	deleteOther    = Write{Effect: Deletes, Object: ledger.Key{Resource: volumes, Name: "other"}}
	deleteAll      = Write{Effect: DeletesAll, Object: ledger.Key{Resource: volumes}}
	changeWidget   = Write{Object: ledger.Key{Resource: widgets, Name: "w"}}
)

func renew(holder string) Write {
	return Write{Effect: Renews, Object: ledger.Key{Resource: leases, Name: "leader"}, Holder: holder}
}

// A rig is a pawl with at most one incident, in the core domain. Rigs that share the incident are replicas.
type rig struct {
	*testing.T
	table    *Table
	one      One
	incident *ledger.Incident
	resync   bool
}

func scenario(t *testing.T, play func(*rig)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) { play(&rig{T: t, table: NewTable(One{}), incident: &ledger.Incident{}}) })
}

func (r *rig) amend(more ledger.Incident) {
	*r.incident = r.incident.Merged(more)
	r.share()
}

// share does what the guard does in the background.
func (r *rig) share() {
	if r.incident.ID == 0 {
		return
	}
	for _, amendment := range r.table.Amendments() {
		*r.incident = r.incident.Merged(amendment)
	}
	covers := func(resource schema.GroupResource) bool { return resource.Group != widgets.Group }
	r.table.Follow([]Account{{Incident: *r.incident, Covers: covers, Resync: r.resync}})
}

func (r *rig) open() {
	*r.incident = ledger.Incident{ID: 1, Domain: ledger.CoreDomain, Opened: time.Now(), HighWater: highWater}
	r.amend(ledger.Incident{Surveyed: true, Lost: []ledger.Loss{{Object: ledger.Ref{Key: change.Object}, Fate: ledger.Resurrected}}})
}

func (r *rig) ack(restart bool) {
	r.amend(ledger.Incident{Ack: ledger.Ack{Time: time.Now(), Restart: restart}})
}

func (r *rig) rollBack() {
	r.open()
	r.ack(false)
}

func (r *rig) release() { r.amend(ledger.Incident{Released: ledger.Release{Time: time.Now()}}) }

// crash leaves only what the ledger holds.
func (r *rig) crash() {
	r.share()
	r.table = NewTable(r.one)
	r.share()
}

func (r *rig) replica() *rig {
	return &rig{T: r.T, table: NewTable(One{}), incident: r.incident}
}

type client struct {
	*rig
	Caller
}

func (r *rig) at(address, user string) client {
	return client{r, Caller{User: user, Session: user, Address: address}}
}

func (r *rig) pod(name, address string) client {
	c := r.at(address, "operator")
	c.Pod = ledger.Pod{Namespace: "ns", Name: name, UID: "uid-" + name}
	return c
}

func (c client) arrive(resource ledger.Resource) *Visit {
	fenced := c.incident.ID != 0 && c.incident.Open() && resource != widgets && resource != leases
	return c.table.Arrive(c.Caller, groupResource(resource), !fenced)
}

func (c client) read(read Read) *Visit {
	v := c.arrive(read.Collection.Resource)
	v.Reads(read)
	return v
}

func (c client) list(resource ledger.Resource, succeeds bool) {
	c.read(Read{Collection: ledger.Collection{Resource: resource}}).End(succeeds)
}

// begin starts a watch that opens with the state, and sends none of it yet.
func (c client) begin(resource ledger.Resource) *Visit {
	v := c.read(Read{Collection: ledger.Collection{Resource: resource}, Watch: true})
	v.Begin()
	return v
}

func (c client) watch(resource ledger.Resource) *Visit {
	v := c.begin(resource)
	v.Opened(highWater / 2)
	return v
}

// watched is an informer whose watch the fence or the acknowledgement will have ended.
func (c client) watched(resources ...ledger.Resource) client {
	for _, resource := range resources {
		defer c.watch(resource).End(true)
	}
	return c
}

// resume asks for a watch from a revision that this pawl has not given out.
func (c client) resume(resource ledger.Resource, from consistency.Revision, authorized bool) {
	v := c.read(Read{Collection: ledger.Collection{Resource: resource}, Watch: true, From: from, Lost: true})
	if authorized {
		v.Authorized()
	}
	v.End(false)
}

// write makes a write as the proxy does.
func (c client) write(w Write) *Refusal {
	v := c.arrive(w.Object.Resource)
	refusal := v.Judge(w)
	if refusal != nil {
		v.Refused(refusal, "a write")
	} else if w.Effect == Renews {
		v.Holds(ledger.HeldLease{Name: w.Object.Name, Holder: w.Holder, Seconds: 15})
	}
	return refusal
}

func (c client) may(writes ...Write) {
	c.Helper()
	for _, w := range writes {
		if refusal := c.write(w); refusal != nil {
			c.Fatalf("%+v was refused: %s", w, refusal.Message)
		}
	}
}

func (c client) mayNot(w Write, reason Reason, text string) {
	c.Helper()
	if refusal := c.write(w); refusal == nil || refusal.Reason != reason || !strings.Contains(refusal.Message, text) {
		c.Fatalf("%+v got %+v, want %s with %q", w, refusal, reason, text)
	}
}

// waits wants changes refused for exactly so long.
func (c client) waits(d time.Duration) {
	c.Helper()
	c.mayNot(change, Stale, "")
	time.Sleep(d - time.Millisecond)
	c.mayNot(change, Stale, "")
	time.Sleep(time.Millisecond)
	c.may(change)
}
