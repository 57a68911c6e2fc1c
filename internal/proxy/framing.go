package proxy

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
)

var errFraming = errors.New("malformed chunked body")

const (
	maxChunkLine = 4000
	// maxTrailers bounds a request's trailers. It is what net/http's server takes.
	maxTrailers = 4000
)

type framingState uint8

const (
	ended framingState = iota
	inLength
	untilClose
	atChunkSize
	inChunk
	atChunkEnd
	inTrailers
)

// A framing follows one body as it passes, to find its end. The zero value has ended.
type framing struct {
	state framingState
	// left is what remains of the body or the chunk, or of the room for trailers.
	left int64
	// lenient is for the application's answers, which hide no request from the Gate.
	lenient bool
	// copy, if set, gets the content and the trailers.
	copy *bodyCopy
}

func framingOf(size int64) framing {
	switch {
	case size < 0:
		return framing{state: atChunkSize}
	case size > 0:
		return framing{state: inLength, left: size}
	default:
		return framing{}
	}
}

// scan gives how many bytes at the start of p belong to the body and have been checked.
// It stops before a line that is not all there, and before one that is malformed.
func (f *framing) scan(p []byte) (int, error) {
	n := 0
	for f.state != ended && n < len(p) {
		rest := p[n:]
		switch f.state {
		case untilClose:
			f.copy.add(rest)
			n = len(p)
		case inLength, inChunk:
			size := int(min(f.left, int64(len(rest))))
			f.copy.add(rest[:size])
			if n, f.left = n+size, f.left-int64(size); f.left == 0 && f.state == inChunk {
				f.state = atChunkEnd
			} else if f.left == 0 {
				f.state = ended
			}
		default:
			end := bytes.IndexByte(rest, '\n')
			if end < 0 && len(rest) <= f.longestLine() {
				return n, nil
			}
			if end < 0 || end > f.longestLine() || !f.takeLine(rest[:end]) {
				return n, errFraming
			}
			n += end + 1
		}
	}
	return n, nil
}

func (f *framing) longestLine() int {
	switch f.state {
	case atChunkEnd:
		return len("\r")
	case inTrailers:
		return int(f.left)
	default:
		return maxChunkLine
	}
}

func (f *framing) takeLine(line []byte) bool {
	line, crlf := bytes.CutSuffix(line, []byte("\r"))
	if !crlf && !f.lenient {
		return false
	}
	switch {
	case f.state == atChunkSize:
		return f.takeSize(line)
	case f.state == atChunkEnd:
		if len(line) > 0 {
			return false
		}
		f.state = atChunkSize
	case len(line) == 0:
		f.state = ended
	default:
		name, value, ok := strings.Cut(string(line), ":")
		field := Field{name, trimSpace(value)}
		if ok = ok && field.Valid(); ok {
			f.copy.addTrailer(field)
		} else if !f.lenient {
			return false
		}
		f.left -= int64(len(line) + len("\r\n"))
	}
	return true
}

func (f *framing) takeSize(line []byte) bool {
	digits, extension, extended := bytes.Cut(line, []byte(";"))
	if f.lenient || !extended {
		digits = bytes.TrimRight(digits, " \t")
	}
	size, err := strconv.ParseUint(string(digits), 16, 63)
	if err != nil || len(digits) > 16 {
		return false
	}
	// To some servers, a quote left open would take in the end of the line.
	if !f.lenient && extended && (!(Field{"x", string(extension)}).Valid() || bytes.Count(extension, []byte(`"`))%2 == 1 || bytes.Contains(extension, []byte(`\`))) {
		return false
	}
	switch {
	case size > 0:
		f.state, f.left = inChunk, int64(size)
	case f.lenient:
		f.state, f.left = inTrailers, maxAnswerHead
	default:
		f.state, f.left = inTrailers, maxTrailers
	}
	return true
}
