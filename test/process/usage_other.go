//go:build !linux

package process

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// Only Linux can tie a child's life to its parent's.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func usage(pid int) (Usage, error) {
	out, err := exec.Command("ps", "-o", "time=,rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return Usage{}, fmt.Errorf("ps: %w", err)
	}
	var minutes, seconds float64
	var kibibytes int64
	if _, err := fmt.Sscanf(string(out), "%f:%f %d", &minutes, &seconds, &kibibytes); err != nil {
		return Usage{}, fmt.Errorf("ps printed %q: %w", out, err)
	}
	return Usage{CPU: time.Duration((60*minutes + seconds) * float64(time.Second)), Memory: kibibytes << 10}, nil
}
