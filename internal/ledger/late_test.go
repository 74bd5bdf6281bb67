package ledger

import (
	"strings"
	"testing"
)

func TestALedgerThatWaitedForRoomNeverWritesOverAnother(t *testing.T) {
	path := newPath(t)
	first, second := &File{path: path}, &File{path: path}
	_, incident := sample()
	equal(t, 0, len(list(t, first)))
	merge(t, first, incident)
	must(t, first.Close())
	if err := second.Save(Batch{Replace: true}); err == nil || !strings.Contains(err.Error(), "restart") {
		t.Errorf("got %v, want a refusal", err)
	}
	equal(t, []Incident{incident}, list(t, open(t, path)))
}
