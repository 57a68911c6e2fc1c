package proxy

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// A budget is the memory that all copies of bodies may take together.
type budget struct{ free atomic.Int64 }

func (b *budget) take(n int) bool {
	if b.free.Add(int64(-n)) < 0 {
		b.free.Add(int64(n))
		return false
	}
	return true
}

// holdFor takes room for a large answer, such as a replayed one, while a client reads it.
func (b *budget) holdFor(a *Answer) bool { return len(a.Body) <= 4*bufferSize || b.take(len(a.Body)) }

func (b *budget) releaseFor(a *Answer) {
	if len(a.Body) > 4*bufferSize {
		b.free.Add(int64(len(a.Body)))
	}
}

// A bodyCopy collects a body in memory. It takes from the budget as bytes arrive, so a
// client cannot hold memory with a length that it only declares. A nil copy collects nothing.
type bodyCopy struct {
	budget *budget
	bound  int64

	content  []byte
	trailers []Field
	// err says why the copy is incomplete.
	err error
}

// reserve makes room for n more bytes.
func (c *bodyCopy) reserve(n int) bool {
	size := len(c.content) + n
	switch {
	case c.err != nil:
	case int64(size) > c.bound:
		c.err = ErrBodyTooLarge
	case size > cap(c.content):
		room := int(min(max(int64(size), 2*int64(cap(c.content))), c.bound))
		if c.budget.take(room - cap(c.content)) {
			c.content = append(make([]byte, 0, room), c.content...)
		} else {
			c.err = ErrNoBodyMemory
		}
	}
	return c.err == nil
}

func (c *bodyCopy) add(p []byte) {
	if c != nil && c.reserve(len(p)) {
		c.content = append(c.content, p...)
	}
}

func (c *bodyCopy) addTrailer(f Field) {
	if c != nil {
		c.trailers = append(c.trailers, f)
	}
}

func (c *bodyCopy) release() {
	if c != nil {
		c.budget.free.Add(int64(cap(c.content)))
		c.content = nil
	}
}

// answer gives the copy as an answer for Outcome.Kept, or nil if it is incomplete or too large.
func (c *bodyCopy) answer(status int, header []Field) *Answer {
	if c == nil || c.err != nil {
		return nil
	}
	var connection []string
	for _, f := range header {
		if strings.EqualFold(f.Name, "Connection") {
			connection = append(connection, f.Value)
		}
	}
	header = slices.DeleteFunc(header, func(f Field) bool {
		return !f.Valid() || slices.Contains(hopByHop, http.CanonicalHeaderKey(f.Name)) || httpguts.HeaderValuesContainsToken(connection, f.Name)
	})
	size := 0
	for _, f := range slices.Concat(header, c.trailers) {
		size += len(f.Name) + len(f.Value)
	}
	if size > maxHead {
		return nil
	}
	return &Answer{Status: status, Header: header, Body: c.content, Trailer: c.trailers}
}

var hopByHop = []string{"Connection", "Content-Length", "Keep-Alive", "Proxy-Connection", "Trailer", "Transfer-Encoding", "Upgrade"}
