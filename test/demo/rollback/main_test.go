package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyWithoutPawlDoesTheOperatorDestroyRestoredVolumes(t *testing.T) {
	var out strings.Builder
	without, with, err := rehearse(t.Context(), &out)
	if t.Log("\n" + out.String()); err != nil {
		t.Fatal(err)
	}
	want := result{Kept: []string{"orders-0"}, Destroyed: []string{"orders-1", "orders-2"}, Missing: []string{"payments"}}
	if diff := cmp.Diff(want, without); diff != "" {
		t.Errorf("without pawl (-want +got):\n%s", diff)
	}
	want = result{Kept: []string{"orders-0", "orders-1", "orders-2"}, Back: []string{"payments"}}
	if diff := cmp.Diff(want, with); diff != "" {
		t.Errorf("with pawl (-want +got):\n%s", diff)
	}
	story := regexp.MustCompile(`(?s)DELETES orders-1.*With pawl.*get 503: pawl: [^\n]*incident 1.*incidents show.*default/payments` +
		`.*kubectl apply.*payments created.*may not delete orders-1: pawl: .*writes again[^\n]*payments-1`)
	if !story.MatchString(out.String()) {
		t.Error("the demo leaves something out")
	}
}
