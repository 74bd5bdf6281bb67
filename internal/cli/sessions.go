package cli

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func newSessionsCommand() *cobra.Command {
	var remote remoteFlags
	var output format
	filter := &pawlv1.ListSessionsRequest{}
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List the users whose requests go through pawl",
		Long:  "List the users whose requests go through pawl. -o json and -o yaml also give each floor, process and term.",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			answers, err := askOnce(cmd.Context(), &remote, func(ctx context.Context, t target) ([]*pawlv1.Session, error) {
				return listSessions(ctx, t, filter)
			})
			if len(answers) == 0 {
				return err
			}
			header := []string{"USER", "MODE", "READS", "UPGRADED", "WOULD UPGRADE", "STALE", "FLOORS", "LAST SEEN", "PROCESSES", "LEADS", "WRITES", "USER AGENT"}
			return errors.Join(err, printMerged(cmd.OutOrStdout(), output, "sessions", answers, header, sessionRow))
		},
	}
	remote.addFlags(cmd)
	output.addFlag(cmd)
	cmd.Flags().StringVar(&filter.User, "user", "", "only users whose name contains this `text`")
	cmd.Flags().StringVar(&filter.UserAgent, "user-agent", "", "only users whose latest user agent contains this `text`")
	completeUser(cmd, &remote)
	return cmd
}

func listSessions(ctx context.Context, t target, filter *pawlv1.ListSessionsRequest) ([]*pawlv1.Session, error) {
	var sessions []*pawlv1.Session
	for request := proto.CloneOf(filter); ; {
		page, err := t.ListSessions(ctx, request)
		sessions = append(sessions, page.GetSessions()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return sessions, err
		}
	}
}

func sessionRow(s *pawlv1.Session) []string {
	reads := s.GetReads()
	return []string{
		s.GetUser(), modeName(s.GetMode()),
		number(reads.GetTotal()), number(reads.GetUpgraded()), number(reads.GetWouldUpgrade()), number(reads.GetStale()),
		strconv.Itoa(len(s.GetFloors())), age(s.GetLastSeen()), processNames(s.GetProcesses()),
		terms(s.GetProcesses()), writeFaults(s.GetWrites()), s.GetUserAgent(),
	}
}

func processNames(processes []*pawlv1.Process) string {
	const most = 2
	var names []string
	for _, p := range processes[:min(len(processes), most)] {
		names = append(names, shortName(p))
	}
	if len(processes) > most {
		names = append(names, strconv.Itoa(len(processes)-most)+" more")
	}
	return strings.Join(names, ", ")
}

// shortName leaves out a pod's UID, which would fill the line.
func shortName(p *pawlv1.Process) string {
	name, _, _ := strings.Cut(p.GetName(), " (")
	return name
}
