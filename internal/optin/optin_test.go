package optin

import (
	"slices"
	"strings"
	"testing"
)

func TestMalformedNamesAreRefusedByName(t *testing.T) {
	for _, value := range []string{"", "leader", "/leader", "ns/", "ns/a/b", "NS/leader", "ns/*", " ns/leader", "kube-node-lease/node"} {
		if _, err := Leases([]string{"ns/good", value}); err == nil || !strings.Contains(err.Error(), `--leader-lease "`+value+`"`) {
			t.Errorf("the Lease %q: %v", value, err)
		}
	}
	for _, value := range []string{"", " alice"} {
		if _, err := Users([]string{value}); err == nil || !strings.Contains(err.Error(), "--events-first") {
			t.Errorf("the user %q: %v", value, err)
		}
	}
}

func TestNamesRememberWhatHasAppeared(t *testing.T) {
	names, err := Leases([]string{"ns/a.example.com", "ns/b"})
	if err != nil {
		t.Fatal(err)
	}
	if !names.Has("ns/a.example.com") || names.Has("other/b") || !slices.Equal(names.Unseen(), []string{"ns/b"}) {
		t.Errorf("unseen: %q", names.Unseen())
	}
	all, err := Users([]string{"*"})
	if err != nil || !all.Has("alice") || all.Has("") || len(all.Unseen()) > 0 || (Names{}).Has("alice") {
		t.Errorf("* must name every user who has a name, and no flag none (%v)", err)
	}
}
