// Package testbed has what tests, the demo and the benchmark need to run real programs on loopback.
package testbed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Path gives that of a file of the project, from anywhere inside it.
func Path(name string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, name)
}

var (
	firstPort = rand.Int32N(9000)
	portsUsed atomic.Int32
)

// FreeAddress gives a loopback address that is free, and so is the one 10000 above it, which a
// Redis Cluster node takes. Both lie below the ports of outgoing connections, so none of those takes it meanwhile.
func FreeAddress() string {
	free := func(port int32) bool {
		l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
		return err == nil && l.Close() == nil
	}
	for {
		if port := 12000 + (firstPort+portsUsed.Add(1))%9000; free(port) && free(port+10000) {
			return "127.0.0.1:" + strconv.Itoa(int(port))
		}
	}
}

// Await tries something until it succeeds, for a minute at most.
func Await(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Get gives the body of a page that answers 200.
func Get(url string) (string, error) {
	response, err := (&http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: status %d: %s", url, response.StatusCode, body)
	}
	return string(body), err
}

// A Process is a program that runs in the background.
type Process struct {
	*exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a program. Ctrl-C does not reach it, so that its starter can stop things in order.
func Start(program string, args ...string) (*Process, error) {
	p := &Process{Cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.Stdout, p.Stderr, p.SysProcAttr = p, p, &syscall.SysProcAttr{Setpgid: true}
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Write takes the program's output, up to a bound.
func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.output.Len() < 1<<20 {
		p.output.Write(b)
	}
	return len(b), nil
}

// Log gives what the program has printed.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// AwaitPort waits until the program listens on an address.
func (p *Process) AwaitPort(ctx context.Context, address string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := Await(ctx, func() error {
		select {
		case <-p.exited:
			cancel()
			return fmt.Errorf("it has ended: %v", p.ProcessState)
		default:
		}
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", p.Path, err, p.Log())
	}
	return nil
}

// Kill ends the program at once.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.exited
}

// Stop asks the program to end, and kills it if it does not.
func (p *Process) Stop() {
	_ = p.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		p.Kill()
	}
}

// Build compiles one of the project's programs into a folder, as make build does, and gives its path.
func Build(dir, name string) (string, error) {
	path := filepath.Join(dir, name)
	cmd := exec.Command("go", "build", "-o", path, "./cmd/"+name)
	cmd.Dir, cmd.Env = Path("."), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, nil
}
