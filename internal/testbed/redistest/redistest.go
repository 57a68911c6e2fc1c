// Package redistest runs a real Redis for a test.
package redistest

import (
	"context"
	"net"
	"os/exec"
	"strconv"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// A Server is a redis-server on loopback that ends with its test.
type Server struct {
	// Addr is its host:port, and URL the same as a Redis URL.
	Addr, URL string
	// Client is connected as the default user, without a password.
	Client *goredis.Client

	tb      testing.TB
	args    []string
	process *exec.Cmd
	exited  chan struct{}
}

// Start runs redis-server from PATH, with further arguments, and waits until it answers.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	// Another process can take the port between our choosing it and Redis binding it.
	for range 5 {
		port := strconv.Itoa(freePort(tb))
		s := &Server{tb: tb, Addr: net.JoinHostPort("127.0.0.1", port)}
		s.URL = "redis://" + s.Addr
		s.args = append([]string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tb.TempDir()}, args...)
		s.Client = goredis.NewClient(&goredis.Options{Addr: s.Addr})
		tb.Cleanup(func() {
			_ = s.Client.Close()
			s.Kill()
		})
		if s.start() {
			return s
		}
	}
	tb.Fatalf("redis-server %q does not start", args)
	return nil
}

func freePort(tb testing.TB) int {
	tb.Helper()
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

func (s *Server) start() bool {
	s.tb.Helper()
	process, exited := exec.CommandContext(context.Background(), "redis-server", s.args...), make(chan struct{})
	if err := process.Start(); err != nil {
		s.tb.Fatalf("%v; make test installs it", err)
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		select {
		case <-exited:
			return false
		case <-time.After(10 * time.Millisecond):
		}
		if conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", s.Addr); err == nil {
			_ = conn.Close()
			return true
		}
	}
	return false
}

// Kill ends the server at once.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		<-s.exited
	}
}

// Restart runs the server again on its port, killing it first if it still runs.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	if !s.start() {
		s.tb.Fatal("redis-server does not start again")
	}
}

// RequireEveryKeyExpires fails the test for each key without an expiry.
func (s *Server) RequireEveryKeyExpires() {
	s.tb.Helper()
	const script = `local lasting = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('PTTL', key) == -1 then lasting[#lasting + 1] = key end
		end
		return lasting`
	if lasting, err := s.Client.Eval(context.Background(), script, nil).StringSlice(); err != nil || len(lasting) > 0 {
		s.tb.Errorf("keys that never expire: %q, %v", lasting, err)
	}
}
