// Package redistest runs real Redis servers for a test.
package redistest

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/limiter-operator/limiter/internal/testbed"
)

// A Server is one on loopback that ends with its test.
type Server struct {
	*testbed.Process
	// Addr is its host:port, and URL the same as a Redis URL.
	Addr, URL string
	// Client is connected as the default user, without a password.
	Client *goredis.Client

	tb      testing.TB
	program string
	args    []string
}

// Start runs redis-server from PATH, with further arguments, and waits until it listens.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return StartProgram(tb, "redis-server", "", args...)
}

// StartProgram runs a server with a configuration file.
func StartProgram(tb testing.TB, program, config string, args ...string) *Server {
	tb.Helper()
	s, dir := &Server{tb: tb, program: program, Addr: testbed.FreeAddress()}, tb.TempDir()
	file := filepath.Join(dir, "server.conf")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		tb.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(s.Addr)
	s.args = append([]string{file, "--bind", host, "--port", port, "--dir", dir, "--save", ""}, args...)
	s.URL, s.Client = "redis://"+s.Addr, goredis.NewClient(&goredis.Options{Addr: s.Addr})
	s.start()
	tb.Cleanup(func() {
		_ = s.Client.Close()
		s.Kill()
	})
	return s
}

func (s *Server) start() {
	s.tb.Helper()
	var err error
	if s.Process, err = testbed.Start(s.program, s.args...); err != nil {
		s.tb.Fatalf("%v; make test fetches it", err)
	}
	if err := s.AwaitPort(context.Background(), s.Addr); err != nil {
		s.Kill()
		s.tb.Fatal(err)
	}
}

// Restart runs the server again on its port, killing it first if it still runs.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	s.start()
}

// Do runs a command that must succeed.
func (s *Server) Do(words ...string) {
	s.tb.Helper()
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	if err := s.Client.Do(context.Background(), args...).Err(); err != nil {
		s.tb.Fatalf("%q: %v", words, err)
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
