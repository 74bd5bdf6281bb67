package process_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/process"
)

func shell(t *testing.T, script string) *process.Process {
	t.Helper()
	p, err := process.Start(filepath.Join(t.TempDir(), "log"), []string{"WORD=unlucky"}, "sh", "-c", script)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p
}

func TestAwaitReportsAnExitWithTheLog(t *testing.T) {
	err := shell(t, "echo $WORD; exit 3").Await(t.Context(), func(context.Context) error { return errors.New("not yet") })
	if !errors.Is(err, process.ErrExited) || !strings.Contains(err.Error(), "code 3") || !strings.HasSuffix(err.Error(), "unlucky") {
		t.Errorf("got %v, want the exit code and the log", err)
	}
}

func TestTerminateEndsAFrozenProcessThatIgnoresIt(t *testing.T) {
	p := shell(t, "trap '' TERM; echo ready; exec sleep 600")
	err := p.Await(t.Context(), func(context.Context) error {
		if p.Log() == "" {
			return errors.New("not ready")
		}
		// In the middle of its exec a process has none.
		if usage, err := p.Usage(); err != nil || usage.Memory == 0 {
			return errors.Join(errors.New("it uses no memory"), err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	p.Freeze()
	p.Terminate(10 * time.Millisecond)
	if p.Running() || p.ExitCode() != -1 {
		t.Errorf("exit code %d, want it killed", p.ExitCode())
	}
}

func TestFreeAddrIsReservedAndUsable(t *testing.T) {
	addr, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	if socket, err := net.ListenPacket("udp", addr); err == nil {
		socket.Close()
		t.Errorf("%s can be reserved twice", addr)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
}
