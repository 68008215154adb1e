//go:build !linux

package testserver

import "syscall"

// dieWithTest does nothing, since only Linux has a parent-death signal.
func dieWithTest(*syscall.SysProcAttr) {}
