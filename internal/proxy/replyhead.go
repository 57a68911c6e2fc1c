package proxy

import (
	"bytes"
	"errors"
	"iter"
	"net/http"
	"strconv"
	"strings"
)

var errBadAnswer = errors.New("the application's answer is malformed")

// A replyHead is the head of one of the application's answers. It is read only as far as
// is needed to find the answer's end: whatever else is odd about it is the client's to judge.
type replyHead struct {
	// text is the head up to its empty line, and length the head with it.
	text   []byte
	length int
	status int
	closes bool
	body   framing
}

// read leaves the head unread on the link.
func (h *replyHead) read(app *link, headOnly bool) error {
	for seen := 0; ; {
		unread := app.unread()
		if n := min(len(unread), len("HTTP/1.")); string(unread[:n]) != "HTTP/1."[:n] || len(unread) > maxAnswerHead {
			return errBadAnswer
		}
		if n := headLength(unread, seen); n > 0 {
			*h = replyHead{text: bytes.TrimSuffix(unread[:n-1], []byte("\r")), length: n}
			return h.parse(headOnly)
		}
		seen = len(unread)
		if err := app.fill(); err != nil {
			return err
		}
	}
}

func (h *replyHead) fields() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		_, rest, _ := bytes.Cut(h.text, []byte("\n"))
		for line := range bytes.Lines(rest) {
			if name, value, ok := bytes.Cut(line, []byte(":")); ok && !yield(name, value) {
				return
			}
		}
	}
}

func isWord(text []byte, word string) bool {
	return len(text) == len(word) && strings.EqualFold(string(text), word)
}

func (h *replyHead) parse(headOnly bool) error {
	const codeAt = len("HTTP/1.1 ")
	if len(h.text) <= codeAt+3 || h.text[codeAt-1] != ' ' || h.text[codeAt+3] > ' ' {
		return errBadAnswer
	}
	status, err := strconv.ParseUint(string(h.text[codeAt:codeAt+3]), 10, 16)
	if err != nil || status < 100 {
		return errBadAnswer
	}
	http10 := h.text[codeAt-2] == '0'
	h.status, h.closes = int(status), http10

	size, coded, chunked, malformed := int64(-1), false, false, false
	for name, value := range h.fields() {
		switch {
		case isWord(name, "Content-Length"):
			n, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 63)
			size, malformed = int64(n), malformed || err != nil || size >= 0 && size != int64(n)
		case isWord(name, "Transfer-Encoding") && !http10:
			coded, chunked = true, isWord(bytes.TrimSpace(value[bytes.LastIndexByte(value, ',')+1:]), "chunked")
		case isWord(name, "Connection"):
			for option := range bytes.SplitSeq(value, []byte(",")) {
				option = bytes.TrimSpace(option)
				h.closes = isWord(option, "close") || h.closes && (!http10 || !isWord(option, "keep-alive"))
			}
		}
	}
	switch {
	case h.status == http.StatusSwitchingProtocols:
		h.body.state = untilClose
	case headOnly || !hasBody(h.status):
	case chunked:
		h.body.state = atChunkSize
	case coded || size < 0 && !malformed:
		h.body.state = untilClose
	case malformed:
		return errBadAnswer
	default:
		h.body = framingOf(size)
	}
	h.body.lenient, h.closes = true, h.closes || h.body.state == untilClose
	return nil
}

func (h *replyHead) has(wanted string) bool {
	for name := range h.fields() {
		if isWord(name, wanted) {
			return true
		}
	}
	return false
}

// appendTo writes the head as it was sent, with those of the extra fields that it lacks.
func (h *replyHead) appendTo(b []byte, extra []Field) []byte {
	b = append(b, h.text...)
	for _, f := range extra {
		if !h.has(f.Name) {
			b = appendField(b, f)
		}
	}
	return append(b, "\r\n"...)
}

func (h *replyHead) copyFields() (fields []Field) {
	for name, value := range h.fields() {
		fields = append(fields, Field{string(name), string(bytes.TrimSpace(value))})
	}
	return fields
}
