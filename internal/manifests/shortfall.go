package manifests

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// maxNamed is how many objects or resources one sentence names.
const maxNamed = 10

func (s *Summary) lackf(format string, args ...any) {
	s.Lacks = append(s.Lacks, fmt.Sprintf(format, args...))
}
func (s *Summary) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// shortfall says what an incident's copies lack. Secrets that pawl was not asked to save, and resources of which no
// loss is known, only get a note: otherwise no export with the default flags could ever succeed.
func shortfall(incident ledger.Incident, progress Progress, progressErr error, set *Set) (s Summary) {
	switch {
	case progressErr != nil:
		s.lackf("pawl cannot tell whether the rescue is over: %v", progressErr)
	case progress.Delay != "":
		s.lackf("the rescue is not over: %s", progress.Delay)
	case !progress.Over:
		s.lackf("the rescue is not over; it goes on while pawl runs")
	}
	if !incident.Surveyed && incident.Open() {
		s.lackf("pawl has not finished comparing its records with storage, so more may have been lost")
	}
	for _, damage := range set.Damaged {
		s.lackf("%s", damage)
	}

	// The release that wrote format 1 never saved Secrets.
	withheld := Unsaved{Reason: "pawl did not save Secrets"}
	savesSecrets := progress.Begun() && progress.Over
	var forbidden []string
	for _, u := range progress.Unsaved {
		switch u.Cause {
		case Withheld:
			withheld, savesSecrets = u, false
		case Forbidden:
			forbidden = append(forbidden, u.Subject())
		case Failed:
			s.lackf("pawl could not save all of %s: %s", u.Subject(), u.Reason)
		}
	}
	var missing, secrets []string
	lost := 0
	for _, loss := range incident.Lost {
		key := loss.Object.Key
		if loss.Fate == ledger.Resurrected || !WorthSaving(schema.GroupResource{Group: key.Resource.Group, Resource: key.Resource.Name}) {
			continue
		}
		lost++
		switch c, found := set.Find(key); {
		case found && c.Revision >= loss.Recorded.Revision, slices.ContainsFunc(set.Damaged, func(d Damage) bool { return d.Key == key }):
		case key.Resource.String() == "secrets" && !savesSecrets:
			secrets = append(secrets, key.Path())
		default:
			missing = append(missing, key.String())
		}
	}
	if len(missing) > 0 {
		s.lackf("pawl has no copy of %d of the %d lost objects that it knows of: %s", len(missing), lost, some(missing))
	}
	if len(secrets) > 0 {
		s.notef("%s, so these lost ones are left out: %s", withheld.Reason, some(secrets))
	} else if withheld.Cause != "" {
		s.notef("%s, so any that were lost are left out", withheld.Reason)
	}
	if withheld.Command != "" && (slices.Contains(progress.Sources, withheld.Server) || slices.Contains(incident.Poisoned, withheld.Server)) {
		s.notef("until the apiserver is restarted, this reads its Secrets: %s", withheld.Command)
	}
	if len(forbidden) > 0 {
		s.notef("pawl may not read these, so more may have been lost: %s", some(forbidden))
	}
	if progress.Over && len(progress.Sources) == 0 {
		s.notef("no apiserver gave any lost object, so only what pawl had cached was saved")
	}
	return s
}

func some(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}

// tally counts objects by resource, as "3 pods, 1 replicasets.apps".
func tally(keys []ledger.Key) string {
	counts := map[string]int{}
	for _, key := range keys {
		counts[key.Resource.String()]++
	}
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[resource], resource))
	}
	return some(parts)
}
