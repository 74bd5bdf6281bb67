package ledger

import (
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/consistency"
)

func TestTheAccountReadsAsSentences(t *testing.T) {
	_, incident := sample()
	equal(t, "https://a.example returned deployments.apps shop/cart at revision 39000, after pawl had seen it at revision 48211", incident.Evidence.String())
	equal(t, "storage for the core APIs went back from revision 48211, but no further than 40007", incident.Extent())

	incident.Domain, incident.Evidence.Kind = "example.com", consistency.RevisionWentBack
	equal(t, "storage for the API group example.com went back from revision 48211 to 39000 or earlier", incident.Extent())
}

func TestNextStepsFollowTheIncidentsState(t *testing.T) {
	_, incident := sample()
	if steps := incident.NextSteps(); len(steps) != 2 || !strings.Contains(steps[0], "resourceVersion=0") ||
		!strings.Contains(steps[1], "restart the apiservers at https://b.example") {
		t.Errorf("after the acknowledgement a poisoned apiserver is to be read and then restarted, not %q", steps)
	}
	incident.Ack, incident.Poisoned = Ack{}, nil
	if steps := strings.Join(incident.NextSteps(), "\n"); !strings.Contains(steps, "pawl incidents ack 3") ||
		!strings.Contains(steps, "Restart every controller") || strings.Contains(steps, "apiservers") {
		t.Errorf("an open incident without poison has the steps %q", steps)
	}
}
