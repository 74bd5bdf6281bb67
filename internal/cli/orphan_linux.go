package cli

import (
	"os/exec"
	"runtime"
	"syscall"
)

// dieWithPawl has the kernel kill child if pawl is killed. The caller must start it, and call ended after its end.
func dieWithPawl(child *exec.Cmd) (ended func()) {
	// The signal comes when the thread that started the child ends.
	runtime.LockOSThread()
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return runtime.UnlockOSThread
}
