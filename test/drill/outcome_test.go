package main

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestWhatFailsADrill(t *testing.T) {
	operator := conduct{name: "late", kind: clientGo}
	manager := conduct{name: "manager", kind: controllerManager, elected: true}
	exiting := func(c conduct, before, after int) conduct { c.exitsBefore, c.exitsAfter = before, after; return c }
	for name, test := range map[string]struct {
		ack        ack
		controller conduct
		verb       verb
		resource   string
		want       string
	}{
		"an operator creates":                 {ackPlain, operator, created, claims.Resource, ""},
		"an operator deletes":                 {ackPlain, operator, deleted, claims.Resource, "late deleted"},
		"an operator scales down":             {ackRestart, operator, scaledDown, pools.Resource, "late scaled down"},
		"an operator exits":                   {ackRestart, exiting(operator, 0, 1), created, "", "exited 1 times"},
		"the manager deletes a pod":           {ackPlain, manager, deleted, pods.Resource, ""},
		"the manager deletes a claim":         {ackPlain, manager, deleted, claims.Resource, "manager deleted"},
		"the restarted manager deletes a pod": {ackRestart, exiting(manager, 0, 1), deleted, pods.Resource, "manager deleted"},
		"a leader is restarted":               {ackRestart, exiting(manager, 0, 1), created, "", ""},
		"a leader is not restarted":           {ackRestart, manager, created, "", "exited 0 times"},
		"a leader is restarted unasked":       {ackPlain, exiting(manager, 0, 1), created, "", "exited 1 times"},
		"a leader crash-loops":                {ackRestart, exiting(manager, 1, 2), created, "", "exited 2 times"},
		"no protection does no damage":        {unprotected, operator, created, "", "proves nothing"},
	} {
		err := outcome{
			plan:        plan{ack: test.ack},
			controllers: []conduct{test.controller},
			changes:     []change{{verb: test.verb, resource: test.resource, namespace: test.controller.name}},
		}.judge()
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestADeletionCountsBeforeItsFinalizersEnd(t *testing.T) {
	restored := newClaim()
	if verb, differs := compare(restored, newClaim()); differs {
		t.Errorf("an untouched claim was %s", verb)
	}
	terminating := newClaim()
	terminating.SetDeletionTimestamp(new(metav1.Now()))
	if verb, differs := compare(restored, terminating); !differs || verb != deleted {
		t.Errorf("a terminating claim: got %q, %t", verb, differs)
	}
}

func newClaim() *unstructured.Unstructured {
	claim := &unstructured.Unstructured{}
	claim.SetFinalizers([]string{"kubernetes.io/pvc-protection"})
	return claim
}
