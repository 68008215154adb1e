package testserver

import (
	"runtime"
	"syscall"
)

// dieWithTest has the kernel kill the child if the test process dies without
// cleaning up. The signal follows the parent thread, so the goroutine keeps it.
func dieWithTest(attr *syscall.SysProcAttr) {
	runtime.LockOSThread()
	attr.Pdeathsig = syscall.SIGKILL
}
