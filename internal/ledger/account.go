package ledger

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
)

// The domains that are not named after an API group. No custom group can have these names, for they have no dot.
const (
	// CoreDomain is every group known to be served by kube-apiserver itself.
	CoreDomain = "core"
	// EventsDomain is Events, which may have storage of their own and never fence.
	EventsDomain = "events"
)

// apartPrefix starts the name of a domain that is one built-in resource, with an etcd of its own.
const apartPrefix = "etcd:"

// ApartDomain names such a resource's domain.
func ApartDomain(r Resource) string { return apartPrefix + r.String() }

// ApartResource is the inverse of ApartDomain.
func ApartResource(domain string) (_ Resource, ok bool) {
	name, ok := strings.CutPrefix(domain, apartPrefix)
	return ResourceOf(schema.ParseGroupResource(name)), ok
}

// String says how pawl knows, as a sentence without its full stop.
func (e Evidence) String() string {
	switch e.Kind {
	case consistency.RevisionWentBack:
		return fmt.Sprintf("%s listed %s at revision %d, after pawl had seen revision %d",
			e.Upstream, e.Object, e.Found.Revision, e.Recorded.Revision)
	case consistency.ObjectWentBack:
		return fmt.Sprintf("%s returned %s at revision %d, after pawl had seen it at revision %d",
			e.Upstream, e.Object, e.Found.Revision, e.Recorded.Revision)
	case consistency.HeartbeatWentBack:
		return fmt.Sprintf("%s returned the heartbeat %s at revision %d, after pawl had written it at revision %d",
			e.Upstream, e.Object.Path(), e.Found.Revision, e.Recorded.Revision)
	case consistency.CacheDisagrees:
		return fmt.Sprintf("%s keeps listing %s as %s, while its storage has it as %s",
			e.Upstream, e.Object, describe(e.Recorded), describe(e.Found))
	case consistency.ClusterReplaced:
		return fmt.Sprintf("the kube-system namespace had UID %s, and %s now has it as %s", e.Recorded.UID, e.Upstream, describe(e.Found))
	case consistency.StorageDiverged:
		return fmt.Sprintf("storage holds two histories: quorum reads found %s as %s, and through %s as %s",
			e.Object, describe(e.Recorded), e.Upstream, describe(e.Found))
	default:
		return fmt.Sprintf("%s showed %s on %s", e.Upstream, e.Kind, e.Object)
	}
}

func describe(s consistency.Sighting) string {
	if !s.Exists() {
		return "absent"
	}
	return fmt.Sprintf("UID %s at revision %d", s.UID, s.Revision)
}

// Subject is what rolled back, such as "the core APIs".
func (i Incident) Subject() string {
	if i.Domain == CoreDomain {
		return "the core APIs"
	} else if resource, apart := ApartResource(i.Domain); apart {
		return resource.String()
	}
	return "the API group " + i.Domain
}

// Extent says how far back storage went, as a sentence without its full stop.
func (i Incident) Extent() string {
	from := fmt.Sprintf("storage for %s went back from revision %d", i.Subject(), i.HighWater)
	switch {
	case i.Evidence.Kind == consistency.ClusterReplaced:
		return fmt.Sprintf("storage for %s was wiped after revision %d, or another cluster answers at its address", i.Subject(), i.HighWater)
	case i.Evidence.Kind == consistency.RevisionWentBack:
		return fmt.Sprintf("%s to %d or earlier", from, i.Evidence.Found.Revision)
	case i.Survived > 0:
		return fmt.Sprintf("%s, but no further than %d", from, i.Survived)
	default:
		return from + " to one that pawl cannot tell"
	}
}
