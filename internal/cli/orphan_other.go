//go:build !linux

package cli

import "os/exec"

// dieWithPawl does nothing: only Linux can tie a process's life to its parent's.
func dieWithPawl(*exec.Cmd) (ended func()) { return func() {} }
