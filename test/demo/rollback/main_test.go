package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheRehearsalTellsTheWholeStory(t *testing.T) {
	var out strings.Builder
	if err := rehearse(t.Context(), &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	story := regexp.MustCompile(`(?s)without pawl: orders=10Gi scratch=10Gi.*503.*incident 1.*default/payments` +
		`.*acknowledged.*through pawl: orders=500Gi payments=50Gi`)
	if t.Log(&out); !story.MatchString(out.String()) {
		t.Error("the rehearsal leaves something out")
	}
}
