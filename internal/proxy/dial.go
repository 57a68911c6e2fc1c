package proxy

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

const (
	dialTimeout = 5 * time.Second

	// A connection that the proxy closes first keeps its source port for a minute, and the kernel
	// has ports for only 470 of those a second. It does give out a waiting port that is asked for
	// by number. So past these rates the proxy goes round some spare ports, above the kernel's own.
	usualDials, usualBurst = 50, 5000
	firstSpare, spares     = 61000, 4500
	spareTries             = 8
)

type dialer struct {
	usual *rate.Limiter
	turn  atomic.Uint32
}

func (d *dialer) dial(address string) (net.Conn, error) {
	// The application is on this host or close by, so its death needs no probes to show.
	plain := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	if d.usual.Allow() {
		if conn, err := plain.Dial("tcp", address); !lacksPort(err) {
			return conn, err
		}
	}
	spare := plain
	spare.Control = func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
	}
	for range spareTries {
		spare.LocalAddr = &net.TCPAddr{Port: firstSpare + int(d.turn.Add(1)%spares)}
		if conn, err := spare.Dial("tcp", address); !lacksPort(err) {
			return conn, err
		}
	}
	return plain.Dial("tcp", address)
}

func lacksPort(err error) bool {
	return errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EADDRINUSE)
}

// dial connects to the application.
func (c *connection) dial() (*link, error) {
	conn, err := c.server.dialer.dial(c.route.Upstream)
	if err != nil {
		return nil, err
	}
	app, err := newLink(conn.(*net.TCPConn), c.server.bounds.Stall)
	if err != nil {
		return nil, err
	}
	if c.dialled.Store(app); c.preamble != nil {
		_ = app.send(c.preamble) // the next call meets any failure again
	}
	return app, nil
}
