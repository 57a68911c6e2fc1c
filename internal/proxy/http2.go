package proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxStreams = 4096
	// streamWindow bounds what one stream has buffered in each direction. The connection's
	// window is far larger, so that a few stalled streams do not stop the others.
	streamWindow     = 256 << 10
	connectionWindow = 16 << 20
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
	// faulted says that the application has reset a stream with PROTOCOL_ERROR. net/http would
	// send that request again, though it may have run.
	faulted atomic.Bool

	// mu orders the end of ctx against new streams and connections to the application.
	mu   sync.Mutex
	apps map[*appConn]struct{}
}

func (c *connection) serveHTTP2() {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	config := &http.HTTP2Config{
		MaxConcurrentStreams: c.streamLimit(), MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: connectionWindow,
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
	c.dialled.Store(nil)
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
