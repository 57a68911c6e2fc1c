package proxy

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxHead       = 64 << 10
	maxAnswerHead = 1 << 20
	// maxTurnedAway bounds the connections past Bounds.Connections that are being told so.
	maxTurnedAway = 128
)

// Bounds limit what clients can make a Server hold. A zero field takes its default.
type Bounds struct {
	// Connections is the most that are open at once, up to MostConnections.
	Connections int
	// BodyMemory is the most that copies of requests and answers take together.
	BodyMemory int64
	// Head is the time from a request's first byte to the end of its head.
	Head time.Duration
	// Body is the time for a body that the proxy reads itself.
	Body time.Duration
	// Idle is the time between requests while the application has no say in it.
	Idle time.Duration
	// Stall is the time that an HTTP peer may take no bytes, or send none once the other has closed.
	Stall time.Duration
}

// DefaultBounds are those of a Server that is given none.
var DefaultBounds = Bounds{
	Connections: 16384, BodyMemory: 64 << 20,
	Head: 10 * time.Second, Body: 30 * time.Second, Idle: 2 * time.Minute, Stall: 5 * time.Minute,
}

// MostConnections is what the process's limit on open files leaves room for. Each takes two.
func MostConnections() int {
	const others = maxTurnedAway + 64
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return math.MaxInt32
	}
	return max(1, (int(min(files.Cur, math.MaxInt32))-others)/2)
}

// Options set up a Server. Only Gate is required.
type Options struct {
	Gate   Gate
	Bounds Bounds
	// Refused is told the status of each answer that the proxy gives without the Gate's asking.
	Refused func(status int)
}

// A Server carries the connections of any number of listeners.
type Server struct {
	gate    Gate
	bounds  Bounds
	refused func(status int)
	bodies  budget
	// speaksFirst holds the ports whose application does, as a set of uint16.
	speaksFirst sync.Map
	// streamLimits holds, for each port, how many HTTP/2 streams its application takes, as an int.
	streamLimits sync.Map
	dialer       dialer
	draining     atomic.Bool
	running      sync.WaitGroup

	mu         sync.Mutex
	listeners  []net.Listener
	open       map[*connection]struct{}
	turnedAway int
}

// NewServer returns a server without listeners.
func NewServer(o Options) *Server {
	b, d := o.Bounds, DefaultBounds
	s := &Server{gate: o.Gate, refused: o.Refused, open: map[*connection]struct{}{}, bounds: Bounds{
		cmp.Or(b.Connections, d.Connections), cmp.Or(b.BodyMemory, d.BodyMemory),
		cmp.Or(b.Head, d.Head), cmp.Or(b.Body, d.Body), cmp.Or(b.Idle, d.Idle), cmp.Or(b.Stall, d.Stall),
	}}
	s.bounds.Connections = min(s.bounds.Connections, MostConnections())
	if s.refused == nil {
		s.refused = func(int) {}
	}
	s.dialer.usual = rate.NewLimiter(usualDials, usualBurst)
	s.bodies.free.Store(s.bounds.BodyMemory)
	return s
}

// Serve accepts TCP connections until the server shuts down.
func (s *Server) Serve(l net.Listener, router Router) {
	s.mu.Lock()
	s.listeners = append(s.listeners, l)
	s.mu.Unlock()
	defer l.Close()
	for !s.draining.Load() {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(20 * time.Millisecond) // out of descriptors, most likely
		} else if client, err := newLink(conn.(*net.TCPConn), s.bounds.Stall); err == nil {
			s.start(&connection{server: s, client: client}, router)
		}
	}
}

func (s *Server) start(c *connection, router Router) {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := len(s.open)-s.turnedAway >= s.bounds.Connections
	if s.draining.Load() || full && s.turnedAway >= maxTurnedAway {
		c.client.abort()
		return
	}
	if s.open[c] = struct{}{}; full {
		s.turnedAway++
	}
	s.running.Go(func() {
		c.serve(router, full)
		_ = c.client.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.open, c); full {
			s.turnedAway--
		}
	})
}

// Connections counts the open connections of clients.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

func (s *Server) each(do func(*connection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		do(c)
	}
}

// Reconsider must be called when the Gate begins to inspect a port. Connections to it
// that pass unread are closed once they are quiet, so that their clients come back.
func (s *Server) Reconsider() {
	s.each(func(c *connection) {
		if p := c.passage.Load(); p != nil {
			p.reconsider()
		}
	})
}

// Shutdown stops accepting, and closes each connection when its request has been
// answered, or else when ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.mu.Lock()
	s.draining.Store(true)
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.mu.Unlock()
	s.each(func(c *connection) {
		if drain := c.drain.Load(); drain != nil {
			(*drain)()
		}
	})
	defer context.AfterFunc(ctx, func() { s.each((*connection).cut) })()
	s.running.Wait()
}

// A connection is one client's, whatever it turns out to carry.
type connection struct {
	server   *Server
	client   *link
	route    Route
	peer     netip.Addr
	peerText string
	// preamble is the client's PROXY protocol header, with which each connection to the application begins.
	preamble []byte

	// These are for the server, which ends connections from outside.
	drain   atomic.Pointer[func()]
	passage atomic.Pointer[passage]
	dialled atomic.Pointer[link]
}

func (c *connection) serve(router Router, full bool) {
	var err error
	if c.route, err = router(c.client.TCPConn); err != nil {
		c.client.abort()
		return
	}
	c.peer = c.client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
	c.peerText = c.peer.String()
	switch read := c.route.HTTP || c.server.gate.Inspects(c.route.Port); {
	case full && read:
		c.server.refused(tooManyClients.Status)
		_ = c.client.sendAnswer(tooManyClients, []Field{{"Retry-After", "1"}}, manner{closes: true})
		c.client.linger()
	case full:
		c.client.abort()
	case read:
		c.discern()
	default:
		c.pass(nil, false)
	}
}

// onDrain sets what to do when the server shuts down, and does it if it has begun to.
func (c *connection) onDrain(drain func()) {
	if c.drain.Store(&drain); c.server.draining.Load() {
		drain()
	}
}

func (c *connection) cut() {
	_ = c.client.Close()
	if app := c.dialled.Load(); app != nil {
		_ = app.Close()
	}
}
