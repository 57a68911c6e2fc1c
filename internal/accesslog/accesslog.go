// Package accesslog reads requests from the logs of web servers.
package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine bounds a line.
const MaxLine = 1 << 20

// An Entry is one request.
type Entry struct {
	Time                      time.Time
	Peer                      netip.Addr
	Method, Host, Path, Query string
	// Header has a name for each header that the log records, with no values if the request lacked it.
	Header http.Header
	// Status is 0 if the log does not say.
	Status int
	// Upstream is ingress-nginx's name for the Service.
	Upstream string
}

// A LineError says why one line holds no request. Reading can go on after it.
type LineError string

func (e LineError) Error() string { return string(e) }

const (
	errFormat  LineError = "not in common, combined, ingress-nginx or JSON format"
	errLong    LineError = "longer than 1 MiB"
	errTime    LineError = "no time that can be read"
	errAddress LineError = "no client address"
	errRequest LineError = "no method and path"
)

// A Reader reads one log, in any mix of the formats.
type Reader struct {
	// Line is the number of the line that was read last.
	Line  int
	lines *bufio.Reader
	// Most lines have the time of the one before.
	lastStamp string
	lastTime  time.Time
}

// NewReader also takes a log that is gzipped.
func NewReader(r io.Reader) (*Reader, error) {
	raw := bufio.NewReader(r)
	r = raw
	if magic, _ := raw.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		var err error
		if r, err = gzip.NewReader(raw); err != nil {
			return nil, err
		}
	}
	return &Reader{lines: bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxLine)}, nil
}

// Read fills in the next entry. It passes over empty lines and comments, and gives io.EOF at the end.
func (r *Reader) Read(e *Entry) error {
	for {
		raw, err := r.lines.ReadSlice('\n')
		if len(raw) == 0 || err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if r.Line++; errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = r.lines.ReadSlice('\n')
			}
			return errLong
		}
		// Files that were joined have a byte order mark in the middle.
		line := strings.TrimSpace(strings.TrimPrefix(string(raw), "\ufeff"))
		if line == "" || line[0] == '#' {
			continue
		}
		if e.Header == nil {
			e.Header = http.Header{}
		}
		clear(e.Header)
		if *e = (Entry{Header: e.Header}); line[0] == '{' {
			err = r.readJSON(line, e)
		} else {
			err = r.readCommon(line, e)
		}
		if err != nil {
			return err
		}
		return e.check()
	}
}

func (e *Entry) check() error {
	switch {
	case e.Time.IsZero():
		return errTime
	case !e.Peer.IsValid():
		return errAddress
	case e.Method == "" || !strings.HasPrefix(e.Path, "/") && e.Path != "*":
		return errRequest
	default:
		return nil
	}
}

var layouts = []string{"02/Jan/2006:15:04:05 -0700", time.RFC3339, "2006-01-02T15:04:05-0700", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05", time.DateTime}

func (r *Reader) parseTime(stamp string) time.Time {
	if stamp != r.lastStamp {
		r.lastStamp, r.lastTime = stamp, time.Time{}
		for _, layout := range layouts {
			if t, err := time.Parse(layout, stamp); err == nil {
				r.lastTime = t
				break
			}
		}
	}
	return r.lastTime
}

func parseAddress(text string) netip.Addr {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	return addr.Unmap().WithZone("")
}

func (e *Entry) setRequestLine(line string) {
	method, rest, _ := strings.Cut(line, " ")
	target, _, _ := strings.Cut(rest, " ")
	e.Method = method
	e.setTarget(target)
}

func (e *Entry) setTarget(target string) {
	if !strings.HasPrefix(target, "/") {
		if u, err := url.Parse(target); err == nil && u.Host != "" {
			e.Host, target = u.Host, u.RequestURI()
		}
	}
	path, query, hasQuery := strings.Cut(target, "?")
	if e.Path = path; hasQuery {
		e.Query = query
	}
}

func (e *Entry) setHeader(canonical, value string) {
	if value == "" || value == "-" {
		e.Header[canonical] = nil
	} else {
		e.Header[canonical] = []string{value}
	}
}
