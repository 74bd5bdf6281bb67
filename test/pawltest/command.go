package pawltest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl-proxy/pawl/test/process"
)

// promptExit spares a binary with the race detector its second of sleep before it exits.
const promptExit = "GORACE=atexit_sleep_ms=0"

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Run runs pawl to its end, with env added to the environment. An exit code is no error; a crash or a data race is.
func Run(ctx context.Context, env []string, args ...string) (Result, error) {
	program, err := Binary(ctx)
	if err != nil {
		return Result{}, err
	}
	var stdout, stderr strings.Builder
	cmd := process.Command(ctx, program, args...)
	cmd.Env = slices.Concat(os.Environ(), []string{promptExit}, env)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return Result{}, err
	}
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
	return result, errors.Join(ctx.Err(), findCrash(result.Stderr))
}

// Ask runs a command such as "status" against this pawl, and returns its output. An exit code is an error.
func (p *Pawl) Ask(ctx context.Context, args ...string) (string, error) {
	result, err := Run(ctx, nil, append(slices.Clone(args), "--state-dir="+p.StateDir)...)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("pawl %s exited with %d: %s", strings.Join(args, " "), result.ExitCode, result.Stderr)
	}
	return result.Stdout, err
}

// Scrape fetches a path of the metrics port, such as "/metrics" or "/readyz". Any status but 200 is an error.
func (p *Pawl) Scrape(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.MetricsAddr+path, http.NoBody)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// A handler's panic is recovered, and logged by net/http or by pawl.
var crashPattern = regexp.MustCompile(`(?m)WARNING: DATA RACE|^panic: |^fatal error: |panic serving|a request panicked`)

func findCrash(log string) error {
	at := crashPattern.FindStringIndex(log)
	if at == nil {
		return nil
	}
	return fmt.Errorf("pawl crashed or raced:\n%.8000s", log[at[0]:])
}
