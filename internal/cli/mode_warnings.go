package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// warnOfChange says what a change of mode would do to a recovery. If it would do anything, it returns the question to
// ask. Whoever may set the mode but not read it gets no warning.
func warnOfChange(cmd *cobra.Command, ts targets, request *pawlv1.SetModeRequest) (question string) {
	answers, _ := ask(cmd.Context(), ts, getStatus)
	for _, a := range answers {
		mode, rollbacks := request.GetMode(), a.value.GetRollbacks()
		if request.GetInherit() {
			mode = a.value.GetMode()
		}
		if mode == pawlv1.Mode_MODE_ENFORCE {
			for _, id := range openIncidents(rollbacks) {
				notef(cmd, "warning: incident %d is open at %s: enforcing fences its domain until it is acknowledged; see \"pawl incidents show %[1]d\"", id, a.from)
				question = "Enforce anyway?"
			}
			continue
		}
		if modeOfUser(a.value, request.GetUser()) == pawlv1.Mode_MODE_OBSERVE {
			continue
		}
		for _, id := range openIncidents(rollbacks) {
			notef(cmd, "warning: incident %d is open at %s: observing lifts its fence, and controllers may then delete what was restored; "+
				"see \"pawl incidents show %[1]d\"", id, a.from)
			question = "Observe anyway?"
		}
		for _, old := range rollbacks.GetOldProcesses() {
			concerned := request.GetUser() == "" || slices.Contains(old.GetUsers(), request.GetUser())
			if refused := refusedNow(old); refused != "" && concerned {
				notef(cmd, "warning: %s is an old process at %s: observing lets through %s, which pawl now refuses; see \"pawl incidents show %d\"",
					old.GetName(), a.from, refused, old.GetIncident())
				question = "Observe anyway?"
			}
		}
	}
	return question
}

// neverSeen reports whether every pawl says that it has no session of a user.
func neverSeen(ctx context.Context, ts targets, user string) bool {
	answers, err := ask(ctx, ts, func(ctx context.Context, t target) ([]*pawlv1.Session, error) {
		return listSessions(ctx, t, &pawlv1.ListSessionsRequest{User: user})
	})
	return err == nil && !slices.ContainsFunc(answers, func(a answer[[]*pawlv1.Session]) bool {
		return slices.ContainsFunc(a.value, func(s *pawlv1.Session) bool { return s.GetUser() == user })
	})
}

// modeOfUser is the default mode for an empty name.
func modeOfUser(s *pawlv1.GetStatusResponse, user string) pawlv1.Mode {
	for _, own := range s.GetUserModes() {
		if own.GetUser() == user {
			return own.GetMode()
		}
	}
	return s.GetMode()
}
