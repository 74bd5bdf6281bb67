// Package process runs the servers that tests need: it logs them to a file, finds them free ports, and sees that none
// outlives its parent.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Process is one run of a program.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs a program with env added to the environment, and appends its output to the file log.
func Start(log string, env []string, program string, args ...string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer out.Close()

	cmd := Command(context.Background(), program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = out, out
	// In a group of its own it does not get the terminal's Ctrl-C, so its owner decides the order of shutdown.
	cmd.SysProcAttr.Setpgid = true

	p := &Process{cmd: cmd, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that started the child ends: keep that thread.
		runtime.LockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode has the result.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Command is exec.CommandContext for a child that, on Linux, dies with this process.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = dieWithParent()
	return cmd
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the process has not ended. A frozen process is running.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// ExitCode waits for the process to end. It is -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // One's own child can only fail by having ended.
}

// Freeze suspends the process with SIGSTOP. Its connections stay open and silent.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Terminate sends SIGTERM, and kills a process that is still running after grace.
func (p *Process) Terminate(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	p.Thaw()
	select {
	case <-p.exited:
	case <-time.After(grace):
		p.Kill()
	}
}

// ErrExited means that a process ended while something waited for it to serve.
var ErrExited = errors.New("exited")

// Await repeats check until it passes. It gives up, with the end of the log, if the process ends first.
func (p *Process) Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := Poll(ctx, func(ctx context.Context) error {
		if !p.Running() {
			cancel(fmt.Errorf("%w with code %d", ErrExited, p.ExitCode()))
		}
		return check(ctx)
	})
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), err, Tail(p.log, 20))
	}
	return nil
}

// Log is everything that the process, and earlier ones with the same log file, has printed.
func (p *Process) Log() string { return read(p.log) }

// Tail is the last lines of a log file.
func Tail(log string, lines int) string {
	all := strings.Split(strings.TrimSpace(read(log)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func read(log string) string {
	text, err := os.ReadFile(log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Usage is what a process costs.
type Usage struct {
	CPU    time.Duration // User and system time since its start, in steps of 10 ms.
	Memory int64         // Resident bytes.
}

// Usage measures the running process.
func (p *Process) Usage() (Usage, error) { return usage(p.Pid()) }
