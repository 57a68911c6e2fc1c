package proxy

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

var errHiddenRequest = errors.New("an HTTP request among other bytes")

// pump copies until either end fails, and says whether that was the reading one. see,
// if set, is shown the bytes first.
func pump(to, from *link, see func([]byte) error) (reading bool, err error) {
	defer from.release()
	for {
		if err := from.await(); err != nil {
			return true, err
		}
		if see != nil {
			if err := see(from.unread()); err != nil {
				return true, err
			}
		}
		if err := to.send(from.unread()); err != nil {
			return false, err
		}
		from.release()
	}
}

// What an application's first bytes on a passage have shown.
const (
	nothingYet int32 = iota
	saidHTTP
	// saidTunnel is a 101, after which no request follows.
	saidTunnel
	saidForeign
)

// A passage carries a connection unread.
type passage struct {
	*connection
	app  *link
	said atomic.Int32
	// guarded stops a client that dresses a request up as another protocol to get it past
	// the Gate. It holds until the application itself has answered in another protocol.
	guarded bool
	// matched is how much of " HTTP/" the client's bytes end with.
	matched int

	// active is when bytes last passed, and awaited whether they were the client's.
	active  atomic.Int64
	awaited atomic.Bool
	closing sync.Once
	done    chan struct{}
}

// pass serves the connection. app is nil unless the application has been dialled already.
func (c *connection) pass(app *link, guarded bool) {
	if app == nil {
		var err error
		if app, err = c.dial(); err != nil {
			c.client.abort()
			return
		}
	}
	defer app.Close()
	// Other protocols have their own ideas of patience.
	c.client.stall, app.stall = 0, 0
	p := &passage{connection: c, app: app, guarded: guarded, done: make(chan struct{})}
	defer close(p.done)
	c.passage.Store(p)
	c.onDrain(p.closeWhenQuiet)
	p.reconsider()

	var replies sync.WaitGroup
	replies.Go(func() { p.carry(c.client, app, p.seeReply) })
	p.carry(app, c.client, p.seeRequest)
	replies.Wait()
}

func (p *passage) carry(to, from *link, see func([]byte) error) {
	switch reading, err := pump(to, from, see); {
	case errors.Is(err, io.EOF):
		_ = to.CloseWrite()
	case reading:
		to.abort()
		from.abort()
	default:
		// The peer that takes no more has closed, which the other direction finds after its last
		// bytes. The peer that is no longer read may never take those.
		_ = from.SetWriteDeadline(time.Now().Add(lingerTime))
	}
}

func (p *passage) seeRequest(b []byte) error {
	p.active.Store(time.Now().UnixNano())
	p.awaited.Store(true)
	if !p.guarded || p.said.Load() == saidForeign {
		return nil
	}
	const mark = " http/"
	for _, c := range b {
		switch {
		case c == ' ' || '\t' <= c && c <= '\r':
			p.matched = 1
		case p.matched > 0 && (c == mark[p.matched] || 'A' <= c && c <= 'Z' && c+'a'-'A' == mark[p.matched]):
			if p.matched++; p.matched == len(mark) {
				return errHiddenRequest
			}
		default:
			p.matched = 0
		}
	}
	return nil
}

func (p *passage) seeReply(b []byte) error {
	p.active.Store(time.Now().UnixNano())
	p.awaited.Store(false)
	switch {
	case p.said.Load() != nothingYet:
	case bytes.HasPrefix(b, []byte("HTTP/1.1 101")) && !bytes.Contains(bytes.ToLower(b), []byte("h2c")):
		p.said.Store(saidTunnel)
	case isHTTPReply(b):
		p.said.Store(saidHTTP)
	default:
		p.said.Store(saidForeign)
		p.reconsider()
	}
	return nil
}

func (p *passage) reconsider() {
	switch gate := p.server.gate; {
	case !gate.Inspects(p.route.Port):
	case p.said.Load() == saidForeign:
		gate.NotHTTP(p.route.Port)
	case !p.guarded:
		p.closeWhenQuiet()
	}
}

// closeWhenQuiet closes when the application has had the last word and both have been
// silent for a while, which is most likely between two requests. The while gets ever
// shorter, and after 28 s the connection is closed whatever it carries.
func (p *passage) closeWhenQuiet() {
	p.closing.Do(func() {
		go func() {
			for start := time.Now(); ; {
				waited := time.Since(start)
				quiet := time.Second >> (waited / (3 * time.Second))
				if said := p.said.Load(); said >= saidTunnel && !p.server.draining.Load() {
					return
				}
				if waited > 28*time.Second || !p.awaited.Load() && time.Since(time.Unix(0, p.active.Load())) >= quiet {
					p.cut()
					return
				}
				select {
				case <-p.done:
					return
				case <-time.After(quiet / 4):
				}
			}
		}()
	})
}
