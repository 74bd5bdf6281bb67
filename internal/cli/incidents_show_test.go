package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/checklist"
)

func TestLossesAreGroupedUnderTheirOwners(t *testing.T) {
	loss := func(fate, resource, name, owner string) *pawlv1.Loss {
		l := &pawlv1.Loss{Fate: fate, Resource: resource, Namespace: "db", Name: name, RecordedUid: name, State: checklist.Lost, Saved: true}
		if owner != "" {
			l.Controller = &pawlv1.Owner{Kind: "Job", Name: owner, Uid: owner}
		}
		return l
	}
	web, back := loss("reverted", "deployments.apps", "web", ""), loss("vanished", "secrets", "back", "")
	web.Fields, web.MoreFields = []*pawlv1.FieldChange{{Path: "spec.note", Lost: "\"\u009b2J\""}}, 2
	back.State = checklist.Repaired
	incident := &pawlv1.Incident{Surveyed: true, Losses: []*pawlv1.Loss{
		loss("vanished", "pods", "web-1-a", "web-1"), loss("vanished", "replicasets.apps", "web-1", "web"), web, back,
		loss("vanished", "pods", "run-a", "run"), loss("vanished", "pods", "itself", "itself"),
	}}
	want := `
Objects that vanished (2)
  Job      itself      owns these:
    pods   db/itself   saved
  Job      run         owns these:
    pods   db/run-a    saved

Objects that reverted to an earlier revision (3)
  deployments.apps     db/web       saved
    replicasets.apps   db/web-1     vanished, saved
      pods             db/web-1-a   vanished, saved

What reverted objects lost
  deployments.apps db/web
    spec.note: was "\u009b2J", is now absent
    and 2 more

Put back since, or deleted again (1)
  secrets   db/back
`
	var got strings.Builder
	if err := formatTable.print(&got, nil, func(p *page) { printLosses(p, incident) }); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
