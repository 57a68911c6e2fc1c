package proxy

import (
	"context"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	frameHeader   = 9
	frameSettings = 4
	frameGoAway   = 7

	maxStreams = 4096
	// streamWindow bounds what one stream has buffered in each direction. The connection's
	// window is far larger, so that a few stalled streams do not stop the others.
	streamWindow     = 256 << 10
	connectionWindow = 16 << 20
	// goAwayLag is how much later than the client the transport learns that the application
	// wants no more streams. Those that the client had sent by then still get through.
	goAwayLag = 50 * time.Millisecond
)

// A bridge carries one client's HTTP/2 connection. It has a server and a transport of its
// own, so that the application sees one connection for each client, and so that the client
// is sent away when the application sends the bridge away.
type bridge struct {
	*connection
	front     *http.Server
	transport *http.Transport
	// ctx ends when the client's connection has.
	ctx     context.Context
	leaving sync.Once
	streams sync.WaitGroup
	// slots has a value for each further stream that the application takes: one, until it
	// has said. net/http would send a hundred, and cannot send again those that are refused.
	slots   chan struct{}
	widened sync.Once

	// mu orders the end of ctx against new streams and connections to the application.
	mu   sync.Mutex
	apps map[*appConn]struct{}
}

func (c *connection) serveHTTP2() {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	config := &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: connectionWindow,
		WriteByteTimeout: c.server.bounds.Stall,
	}
	ctx, end := context.WithCancel(context.Background())
	defer end()
	b := &bridge{connection: c, ctx: ctx, apps: map[*appConn]struct{}{}, slots: make(chan struct{}, maxStreams)}
	b.slots <- struct{}{}
	b.transport = &http.Transport{
		Protocols: &protocols, HTTP2: config, DisableCompression: true, DialContext: b.dialApp, MaxResponseHeaderBytes: maxAnswerHead,
		// Without this, each of a burst of streams would dial for itself after a GOAWAY.
		MaxConnsPerHost: 1,
	}
	b.front = &http.Server{
		Handler: b, Protocols: &protocols, HTTP2: config, MaxHeaderBytes: maxHead, ReadHeaderTimeout: c.server.bounds.Head,
		DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				b.mu.Lock()
				defer b.mu.Unlock()
				end()
			}
		},
	}
	// A client that never asks for anything is not the application's to send away.
	unused := time.AfterFunc(c.server.bounds.Idle, func() {
		if c.dialled.Load() == nil {
			b.sendAway()
		}
	})
	defer unused.Stop()
	_ = b.front.Serve(&oneClient{bridge: b}) // it ends with the listener's error
	<-ctx.Done()
	b.streams.Wait()

	b.mu.Lock()
	defer b.mu.Unlock()
	for app := range b.apps {
		_ = app.link.Close()
	}
}

// ServeHTTP serves one stream.
func (b *bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	open := b.ctx.Err() == nil
	if open {
		b.streams.Add(1)
	}
	b.mu.Unlock()
	if open {
		defer b.streams.Done()
		(&stream{bridge: b, w: w, r: r}).serve()
	}
}

// sendAway tells the client to open no more streams, and closes when the others have ended.
func (b *bridge) sendAway() {
	b.leaving.Do(func() {
		go func() { _ = b.front.Shutdown(b.ctx) }() // it ends with the connection
	})
}

// widen takes the payload of the application's SETTINGS.
func (b *bridge) widen(settings []byte) {
	const settingSize, maxConcurrentStreams = 6, 3
	streams := uint32(maxStreams)
	for setting := range slices.Chunk(settings, settingSize) {
		if len(setting) == settingSize && binary.BigEndian.Uint16(setting) == maxConcurrentStreams {
			streams = min(binary.BigEndian.Uint32(setting[2:]), maxStreams)
		}
	}
	b.widened.Do(func() {
		for ; streams > 1; streams-- {
			b.slots <- struct{}{}
		}
	})
}

// oneClient is a listener with one connection.
type oneClient struct {
	*bridge
	accepted bool
}

func (l *oneClient) Accept() (net.Conn, error) {
	if l.accepted {
		l.onDrain(l.sendAway)
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.client, nil
}

func (l *oneClient) Close() error   { return nil }
func (l *oneClient) Addr() net.Addr { return l.client.LocalAddr() }

// A dialError says that nothing was sent.
type dialError struct{ error }

func (b *bridge) dialApp(context.Context, string, string) (net.Conn, error) {
	l, err := b.dial()
	if err != nil {
		b.sendAway()
		return nil, dialError{err}
	}
	app := &appConn{link: l, bridge: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ctx.Err(); err != nil {
		_ = l.Close()
		return nil, dialError{err}
	}
	b.apps[app] = struct{}{}
	return app, nil
}

// An appConn follows the application's frames, since net/http does not tell of a GOAWAY.
type appConn struct {
	*link
	bridge *bridge
	header [frameHeader]byte
	// filled is how much of the header has come, and skip how much of its frame has not.
	filled, skip int
	// frames counts the headers, and settings is the payload of the first.
	frames   int
	settings []byte
}

func (c *appConn) Read(p []byte) (int, error) {
	n, err := c.link.Read(p)
	if err != nil {
		c.bridge.sendAway()
	}
	for rest := p[:n]; len(rest) > 0; {
		if c.skip > 0 {
			skipped := min(c.skip, len(rest))
			if c.frames == 1 {
				c.settings = append(c.settings, rest[:skipped]...)
			}
			c.skip, rest = c.skip-skipped, rest[skipped:]
		} else {
			copied := copy(c.header[c.filled:], rest)
			if c.filled, rest = c.filled+copied, rest[copied:]; c.filled < frameHeader {
				break
			}
			c.frames, c.filled, c.skip = c.frames+1, 0, int(c.header[0])<<16|int(c.header[1])<<8|int(c.header[2])
			if c.header[3] == frameGoAway {
				c.bridge.sendAway()
				time.Sleep(goAwayLag)
			}
		}
		if c.frames == 1 && c.skip == 0 {
			c.bridge.widen(c.settings)
		}
	}
	return n, err
}

func (c *appConn) Close() error {
	c.bridge.mu.Lock()
	delete(c.bridge.apps, c)
	c.bridge.mu.Unlock()
	return c.link.Close()
}
