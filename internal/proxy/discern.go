package proxy

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// firstWord is how long a client may be silent before the application is dialled, in case it speaks first.
const firstWord = 250 * time.Millisecond

const (
	http2Preface   = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	proxyV1Prefix  = "PROXY "
	proxyV2Prefix  = "\r\n\r\n\x00\r\nQUIT\n"
	longestProxyV1 = 107
)

// A kind is what a client's first bytes look like.
type kind uint8

const (
	// unclear bytes may yet become a request, but may also be all that the client has to say.
	unclear kind = iota
	// incomplete bytes are the start of something known.
	incomplete
	isHTTP1
	isHTTP2
	isPreamble
	isForeign
)

var (
	usualMethods = []string{
		"GET ", "POST ", "PUT ", "HEAD ", "DELETE ", "PATCH ", "OPTIONS ", "CONNECT ", "TRACE ",
	}
	// requestStart is wider than HTTP's grammar, for it must catch whatever any server would take.
	requestStart = regexp.MustCompile(`^\s*[A-Za-z0-9_-]+[ \t]+(/|(?i:https?:))|^\s*[^\n]*\s(?i:HTTP/)`)
)

func startsLike(p []byte, word string) bool {
	n := min(len(p), len(word))
	return string(p[:n]) == word[:n]
}

// classify also gives the length of a preamble.
func classify(p []byte) (kind, int) {
	line, _, whole := bytes.Cut(bytes.TrimLeft(p, " \t\r\n"), []byte("\n"))
	usual := slices.IndexFunc(usualMethods, func(method string) bool { return startsLike(p, method) })
	switch {
	case usual >= 0 && bytes.HasPrefix(p[min(len(p), len(usualMethods[usual])):], []byte("/")):
		return isHTTP1, 0
	case bytes.HasPrefix(p, []byte(http2Preface)):
		return isHTTP2, 0
	case startsLike(p, proxyV2Prefix) && len(p) >= 16:
		if n := 16 + int(binary.BigEndian.Uint16(p[14:])); n <= len(p) {
			return isPreamble, n
		}
		return incomplete, 0
	case startsLike(p, http2Preface), startsLike(p, proxyV2Prefix) && len(p) > 4:
		return incomplete, 0
	case requestStart.Match(p[:min(len(p), bufferSize)]):
		return isHTTP1, 0
	case bytes.HasPrefix(p, []byte(proxyV1Prefix)) && whole && len(line) < longestProxyV1:
		return isPreamble, len(line) + 1
	case whole || len(p) >= bufferSize || !httpguts.ValidHeaderFieldValue(string(bytes.TrimSuffix(line, []byte("\r")))):
		return isForeign, 0
	case usual >= 0:
		return incomplete, 0
	default:
		return unclear, 0
	}
}

// isHTTPReply reports whether an application's first bytes are an HTTP server's: a status
// line, HTTP/2's SETTINGS, or the bare page with which some meet a request that they cannot read.
func isHTTPReply(p []byte) bool {
	return startsLike(p, "HTTP/") || isSettings(p) || startsLike(p, "<!DOCTYPE") || strings.EqualFold(string(p[:min(len(p), 5)]), "<html")
}

// discern serves a connection to a port that should carry HTTP, by what it does carry.
func (c *connection) discern() {
	c.onDrain(c.client.interrupt)
	var app *link
	what := isPreamble
	for what == isPreamble {
		if len(c.client.unread()) == 0 {
			var ok bool
			if app, ok = c.awaitFirstWord(app); !ok {
				return
			}
		}
		if what = isForeign; len(c.client.unread()) > 0 {
			what = c.readKind(app)
		}
	}
	c.client.readAtLeisure()
	if what != isHTTP1 && what != isForeign && app != nil {
		_ = app.Close()
	}
	switch what {
	case isHTTP1:
		c.relay(app)
	case isForeign:
		c.pass(app, true)
	case isHTTP2:
		c.serveHTTP2()
	default:
		c.server.refused(http.StatusRequestTimeout)
		_ = c.client.sendAnswer(slowHead, nil, manner{closes: true})
	}
}

// readKind reads until it can tell, and takes a preamble. It gives incomplete for a client that is too slow.
func (c *connection) readKind(app *link) kind {
	for end := time.Now().Add(c.server.bounds.Head); ; {
		what, n := classify(c.client.unread())
		switch {
		case what == isPreamble && c.preamble != nil:
			return isForeign
		case what == isPreamble:
			c.preamble = bytes.Clone(c.client.unread()[:n])
			if c.client.take(n); app != nil {
				_ = app.send(c.preamble) // the next call meets any failure again
			}
			return what
		case what == unclear:
			c.client.readWithin(min(firstWord, time.Until(end)))
		case what == incomplete:
			c.client.readWithin(time.Until(end))
		default:
			return what
		}
		if err := c.client.fill(); err != nil && (what == unclear || !isTimeout(err)) {
			return isForeign
		} else if err != nil {
			return incomplete
		}
	}
}

// awaitFirstWord waits until the client has spoken, or the application has in another
// protocol. It takes and gives the application's connection, if there is one.
func (c *connection) awaitFirstWord(app *link) (_ *link, ok bool) {
	client := c.client
	if _, known := c.server.speaksFirst.Load(c.route.Port); !known && app == nil {
		client.readWithin(firstWord)
		if err := client.fill(); !isTimeout(err) || c.server.draining.Load() {
			return nil, err == nil
		}
	}
	if client.readWithin(c.server.bounds.Idle); app == nil {
		var err error
		if app, err = c.dial(); err != nil {
			return nil, client.fill() == nil
		}
	}

	heard := make(chan error)
	go func() {
		err := app.fill()
		if !isTimeout(err) && !isSettings(app.unread()) {
			client.interrupt()
		}
		heard <- err
	}()
	clientErr := client.fill()
	app.interrupt()
	appErr := <-heard
	app.readAtLeisure()

	switch {
	case appErr == nil && !isHTTPReply(app.unread()):
		c.server.speaksFirst.Store(c.route.Port, true)
		return app, true
	case isTimeout(appErr) && clientErr == nil:
		return app, true
	case appErr == nil && clientErr != nil && !isSettings(app.unread()):
		_ = client.send(app.unread())
	}
	app.release()
	_ = app.Close()
	return nil, clientErr == nil
}
