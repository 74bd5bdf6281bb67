// Package process knows who holds which informers and Leases. It keeps from writing those who were shown a lost history,
// and those whose term as a leader has ended.
//
//	process, table, conn, visit  who a process is, and one request of it
//	view                         its watches
//	recovery, old                one incident's old processes, and when each may write again
//	refusal, lease               a recovery's decision on one write
//	term, leadership             its hold on one Lease, and the decision on one write by all of them
//
// It does no I/O. Only Table and Visit read the clock or take a lock.
package process

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// The bounds on what is kept of one process.
const (
	maxUsers  = 256
	maxGroups = 256
	maxLeases = 64
	maxText   = 256
)

// A Caller is the sender of one request.
type Caller struct {
	// User is who the credential belongs to, before any impersonation. It is empty if no apiserver has vouched for it.
	User string
	// Session is who the caller acts as.
	Session string
	// Pod is the one that its token is bound to, if any.
	Pod       ledger.Pod
	Address   string
	UserAgent string
	// Conn, if set, is the connection that it calls on.
	Conn *Conn
}

// One says that all callers are one process. The zero value says that they are not.
type One struct {
	Name string
	// Parent is set if the process ends with this pawl. An earlier process of the same parent has then restarted.
	Parent string
}

// name says which process a caller belongs to, and whether it can be no other.
func (o One) name(c Caller) (name string, exact bool) {
	switch {
	case o.Name != "":
		return o.Name, true
	case c.Pod.UID != "":
		return fmt.Sprintf("pod %s/%s (%s)", c.Pod.Namespace, c.Pod.Name, c.Pod.UID), true
	default:
		return "address " + c.Address, false
	}
}

// A process is what holds one set of informers.
type process struct {
	name  string
	exact bool
	pod   ledger.Pod

	address, userAgent string
	seen               time.Time
	users              set
	groups             set // the API groups whose objects it may have been shown
	tokens             []ledger.Token
	leases             map[types.NamespacedName]ledger.HeldLease
	view               view
	leadership         leadership
	writes             map[*openWrite]struct{}
	connections        int
}

func (p *process) arrive(c Caller, now time.Time) {
	p.seen, p.address = now, c.Address
	if p.pod.UID == "" {
		p.pod = c.Pod
	}
	if agent := c.UserAgent[:min(len(c.UserAgent), maxText)]; agent != p.userAgent {
		p.userAgent = strings.Clone(agent)
	}
	p.users.add(c.User, maxUsers)
	p.users.add(c.Session, maxUsers)
	if c.User != "" {
		c.Conn.carries(p)
	}
}

// used reports whether the process may have been shown any of some resources.
func (p *process) used(covers Match) bool {
	for group := range p.groups {
		if group == anything || covers(schema.GroupResource{Group: group}) {
			return true
		}
	}
	return false
}

// record describes the process for an incident, without its view.
func (p *process) record(parent string) ledger.OldProcess {
	return ledger.OldProcess{
		Name: p.name, Exact: p.exact, Parent: parent, Pod: p.pod, Address: p.address, UserAgent: p.userAgent,
		Users: slices.Sorted(maps.Keys(p.users)), Tokens: slices.Clip(p.tokens),
		Leases: slices.SortedFunc(maps.Values(p.leases), compareLeases),
	}
}

// A set holds names up to a bound, and then anything.
type set map[string]bool

const anything = ledger.AnyUser

func (s set) add(name string, bound int) {
	switch {
	case s[name]:
	case len(s) < bound && len(name) <= 4*maxText:
		s[name] = true
	default:
		s[anything] = true
	}
}
