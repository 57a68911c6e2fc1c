//go:build !linux || !(amd64 || arm64) || race

package proxy

import "syscall"

// The race detector learns from these calls that a write comes before its read.

func read(fd uintptr, p []byte) (int, error)  { return syscall.Read(int(fd), p) }
func write(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
