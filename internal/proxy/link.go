package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const bufferSize = 16 << 10

type buffer [bufferSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// longAgo is a deadline that interrupts a read.
var longAgo = time.Unix(1, 0)

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// A link is one TCP connection. It borrows a buffer only while it has unread bytes, so
// an idle connection costs little. One goroutine may read while another writes.
type link struct {
	*net.TCPConn
	raw syscall.RawConn
	// stall bounds how long a write may make no progress.
	stall time.Duration
	// impatient puts the same bound on reads.
	impatient atomic.Bool

	// Unread bytes are buf[start:end]. buf is pooled, unless it had to grow.
	pooled     *buffer
	buf        []byte
	start, end int
	readErr    error

	pending  []byte
	writeErr error
	waited   bool

	// These are the link's methods, bound once to spare an allocation for each call.
	onReadable, onWritable func(fd uintptr) bool
}

func newLink(conn *net.TCPConn, stall time.Duration) (*link, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	l := &link{TCPConn: conn, raw: raw, stall: stall}
	l.onReadable, l.onWritable = l.tryRead, l.tryWrite
	return l, nil
}

// unread is valid until the next take or fill.
func (l *link) unread() []byte { return l.buf[l.start:l.end] }

func (l *link) take(n int) {
	if l.start += n; l.start == l.end {
		l.release()
	}
}

func (l *link) release() {
	if l.pooled != nil {
		buffers.Put(l.pooled)
	}
	l.pooled, l.buf, l.start, l.end = nil, nil, 0, 0
}

// fill waits for more bytes. The buffer grows if it is full, so callers bound what they leave unread.
func (l *link) fill() error {
	if l.buf != nil && l.end == len(l.buf) {
		unread := l.unread()
		if l.start == 0 {
			grown := append(make([]byte, 0, 2*len(unread)), unread...)
			l.release()
			l.buf = grown[:cap(grown)]
		} else {
			copy(l.buf, unread)
		}
		l.start, l.end = 0, len(unread)
	}
	if l.impatient.Load() {
		l.readWithin(l.stall)
	}
	if err := l.raw.Read(l.onReadable); err != nil {
		return err
	}
	return l.readErr
}

// await waits until there is something unread.
func (l *link) await() error {
	if l.end > l.start {
		return nil
	}
	return l.fill()
}

func (l *link) tryRead(fd uintptr) bool {
	if l.buf == nil {
		l.pooled = buffers.Get().(*buffer)
		l.buf = l.pooled[:]
	}
	n, err := read(fd, l.buf[l.end:])
	for errors.Is(err, syscall.EINTR) {
		n, err = read(fd, l.buf[l.end:])
	}
	if l.readErr = err; n > 0 {
		l.end += n
		return true
	}
	if l.take(0); err == nil {
		l.readErr = io.EOF
	}
	return !errors.Is(err, syscall.EAGAIN)
}

// Read lets net/http take over a connection of which some bytes have been read.
func (l *link) Read(p []byte) (int, error) {
	if l.end == l.start {
		return l.TCPConn.Read(p)
	}
	n := copy(p, l.unread())
	l.take(n)
	return n, nil
}

func (l *link) send(p []byte) error {
	l.pending, l.writeErr = p, nil
	err := l.raw.Write(l.onWritable)
	if l.pending = nil; l.waited {
		l.waited = false
		_ = l.SetWriteDeadline(time.Time{})
	}
	if err != nil {
		return err
	}
	return l.writeErr
}

func (l *link) tryWrite(fd uintptr) bool {
	for len(l.pending) > 0 {
		n, err := write(fd, l.pending)
		switch {
		case err == nil:
			l.pending = l.pending[n:]
		case errors.Is(err, syscall.EAGAIN):
			if l.stall > 0 {
				l.waited = true
				_ = l.SetWriteDeadline(time.Now().Add(l.stall))
			}
			return false
		case !errors.Is(err, syscall.EINTR):
			l.writeErr = err
			return true
		}
	}
	return true
}

func (l *link) readWithin(d time.Duration) { _ = l.SetReadDeadline(time.Now().Add(d)) }
func (l *link) readAtLeisure()             { _ = l.SetReadDeadline(time.Time{}) }
func (l *link) interrupt()                 { _ = l.SetReadDeadline(longAgo) }

// losePatience bounds the peer's silence from now on.
func (l *link) losePatience() {
	if l.stall > 0 {
		l.impatient.Store(true)
		l.readWithin(l.stall)
	}
}

// abort closes with a reset, which the peer cannot take for the end of a message.
func (l *link) abort() {
	_ = l.SetLinger(0)
	_ = l.Close()
}

const (
	lingerTime  = 2 * time.Second
	lingerBytes = 16 << 20
)

// linger closes after reading what the peer still sends, within bounds. Closing at once
// would send a reset, which can destroy an answer that the peer has not read yet.
func (l *link) linger() {
	_ = l.CloseWrite()
	l.impatient.Store(false)
	l.readWithin(lingerTime)
	for dropped := 0; dropped < lingerBytes && l.await() == nil; l.release() {
		dropped += len(l.unread())
	}
	l.release()
	_ = l.Close()
}

// scratch is memory in which to put a message together.
type scratch struct{ b []byte }

var scratches = sync.Pool{New: func() any { return &scratch{make([]byte, 0, 1024)} }}

func newScratch() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() {
	if s.b = s.b[:0]; cap(s.b) <= 2*bufferSize {
		scratches.Put(s)
	}
}
