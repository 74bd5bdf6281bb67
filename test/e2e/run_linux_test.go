package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestRunLeavesNoCommandBehindWhenItIsKilled(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, sharedCluster(t).APIServers[0].Endpoint)
	p := u.start(t, "started", "run", "--", "sh", "-c", `trap '' TERM; echo $$ started; exec sleep 600`)
	var command int
	_, err := fmt.Sscan(p.Log(), &command)
	must(t, err)
	must(t, syscall.Kill(p.Pid(), syscall.SIGKILL))
	eventually(t, func(context.Context) error {
		// Where nothing reaps orphans, it stays as a zombie.
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", command)); len(status) > 0 && !strings.Contains(string(status), ") Z ") {
			return fmt.Errorf("the command still runs: %s", status)
		}
		return nil
	})
}
