package ledger

import (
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
