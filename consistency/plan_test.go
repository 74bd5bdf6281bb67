package consistency

import "testing"

func TestPlanFollowsTheReadTable(t *testing.T) {
	var (
		settled = Seen{Floor: 40}
		first   = Seen{Floor: 40, First: true}
		unknown = Seen{Floor: 40, Unknown: true}
		asAsked = Requirement{Source: AsAsked}
	)
	tests := []struct {
		name string
		read Read
		seen Seen
		want Requirement
	}{
		{"an exact revision, even on a first read", Read{ResourceVersion: "7", Match: "Exact"}, first, asAsked},
		{"a further page", Read{Continued: true, Limited: true}, unknown, asAsked},
		{"a limit with a revision and no match rule", Read{ResourceVersion: "7", Limited: true}, first, asAsked},
		{"an opaque revision", Read{ResourceVersion: "v7"}, first, asAsked},
		{"a negative revision", Read{ResourceVersion: "-1"}, settled, asAsked},
		{"no revision", Read{}, settled, Requirement{Quorum, 40}},
		{"no revision, with a limit", Read{Limited: true}, settled, Requirement{Quorum, 40}},
		{"a first read at 0", Read{ResourceVersion: "0"}, first, Requirement{Quorum, 40}},
		{"a first read at 0 with a limit", Read{ResourceVersion: "0", Limited: true}, first, Requirement{Quorum, 40}},
		{"a first read not older than N", Read{ResourceVersion: "50"}, first, Requirement{Quorum, 50}},
		{"an unknown floor", Read{ResourceVersion: "0"}, unknown, Requirement{Quorum, 40}},
		{"a later read at 0", Read{ResourceVersion: "0"}, settled, Requirement{Recent, 40}},
		{"N below the floor", Read{ResourceVersion: "7"}, settled, Requirement{Recent, 40}},
		{"N above the floor", Read{ResourceVersion: "50"}, settled, Requirement{Recent, 50}},
		{"a limit with a match rule", Read{ResourceVersion: "7", Match: "NotOlderThan", Limited: true}, settled, Requirement{Recent, 40}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := Plan(test.read, test.seen); got != test.want {
				t.Errorf("Plan(%+v, %+v) = %+v, want %+v", test.read, test.seen, got, test.want)
			}
		})
	}
}

func TestOnlyDecimalNumbersAreRevisions(t *testing.T) {
	for text, want := range map[string]Revision{"0": 0, "48211": 48211, "18446744073709551615": 1<<64 - 1} {
		if got, ok := ParseRevision(text); !ok || got != want || got.String() != text {
			t.Errorf("ParseRevision(%q) = %v, %t", text, got, ok)
		}
	}
	for _, text := range []string{"", "+1", "-1", " 1", "1.0", "0x10", "1_0", "abc", "18446744073709551616"} {
		if got, ok := ParseRevision(text); ok || got != 0 {
			t.Errorf("ParseRevision(%q) = %v, %t; want 0, false", text, got, ok)
		}
	}
}
