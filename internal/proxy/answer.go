package proxy

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// JSONAnswer gives an answer whose body is {"message": message}.
func JSONAnswer(status int, message string) *Answer {
	quoted, _ := json.Marshal(message) // a string always has a JSON form
	return &Answer{
		Status: status, Header: []Field{{"Content-Type", "application/json"}},
		Body: []byte(`{"message": ` + string(quoted) + `}`), Message: message,
	}
}

// The proxy's own answers.
var (
	badRequestLine  = JSONAnswer(http.StatusBadRequest, "The request line is malformed")
	badTarget       = JSONAnswer(http.StatusBadRequest, "The request's target is malformed")
	badField        = JSONAnswer(http.StatusBadRequest, "A header line is malformed")
	badHost         = JSONAnswer(http.StatusBadRequest, "The request must name exactly one valid host")
	badFraming      = JSONAnswer(http.StatusBadRequest, "The body's length or chunks are malformed or ambiguous")
	noConnect       = JSONAnswer(http.StatusMethodNotAllowed, "CONNECT is not allowed")
	slowHead        = JSONAnswer(http.StatusRequestTimeout, "The request's head did not arrive in time")
	badExpectation  = JSONAnswer(http.StatusExpectationFailed, "Only 100-continue can be expected")
	largeHead       = JSONAnswer(http.StatusRequestHeaderFieldsTooLarge, "The request's head is larger than 64 KiB")
	badCoding       = JSONAnswer(http.StatusNotImplemented, "The only transfer coding is chunked")
	unreachable     = JSONAnswer(http.StatusBadGateway, "The application cannot be reached")
	badAnswer       = JSONAnswer(http.StatusBadGateway, "The application gave no valid answer")
	tooManyClients  = JSONAnswer(http.StatusServiceUnavailable, "Too many open connections")
	noMemory        = JSONAnswer(http.StatusServiceUnavailable, "Too many large answers are being sent; try again")
	badVersion      = JSONAnswer(http.StatusHTTPVersionNotSupported, "This version of HTTP is not supported")
	continueMessage = []byte("HTTP/1.1 100 Continue\r\n\r\n")
)

func hasBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func hasField(fields []Field, name string) bool {
	return slices.ContainsFunc(fields, func(f Field) bool { return equalFold(f.Name, name) })
}

func appendField(b []byte, f Field) []byte {
	return append(append(append(append(b, f.Name...), ": "...), f.Value...), "\r\n"...)
}

// A manner is how an answer must be written for its request.
type manner struct{ http10, headOnly, closes bool }

// frame gives the answer as HTTP/1, with those of the extra fields that it lacks. The head is appended to b.
func (a *Answer) frame(b []byte, extra []Field, m manner) (head, body, tail []byte) {
	b = strconv.AppendInt(append(b, "HTTP/1.1 "...), int64(a.Status), 10)
	b = append(append(append(b, ' '), http.StatusText(a.Status)...), "\r\n"...)
	for _, f := range a.Header {
		b = appendField(b, f)
	}
	for _, f := range extra {
		if !hasField(a.Header, f.Name) {
			b = appendField(b, f)
		}
	}
	if !hasField(a.Header, "Date") {
		b = appendField(b, Field{"Date", date()})
	}
	if m.closes {
		b = append(b, "Connection: close\r\n"...)
	} else if m.http10 {
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	switch {
	case !hasBody(a.Status):
		return append(b, "\r\n"...), nil, nil
	case len(a.Trailer) > 0 && !m.http10 && !m.headOnly:
		return a.frameChunked(b)
	}
	b = append(strconv.AppendInt(append(b, "Content-Length: "...), int64(len(a.Body)), 10), "\r\n\r\n"...)
	if m.headOnly {
		return b, nil, nil
	}
	return b, a.Body, nil
}

func (a *Answer) frameChunked(b []byte) (head, body, tail []byte) {
	names := make([]string, len(a.Trailer))
	for i, f := range a.Trailer {
		names[i] = f.Name
	}
	b = append(appendField(b, Field{"Trailer", strings.Join(names, ", ")}), "Transfer-Encoding: chunked\r\n\r\n"...)
	if len(a.Body) > 0 {
		b, tail = append(strconv.AppendInt(b, int64(len(a.Body)), 16), "\r\n"...), []byte("\r\n")
	}
	tail = append(tail, "0\r\n"...)
	for _, f := range a.Trailer {
		tail = appendField(tail, f)
	}
	return b, a.Body, append(tail, "\r\n"...)
}

func (l *link) sendAnswer(a *Answer, extra []Field, m manner) error {
	out := newScratch()
	defer out.release()
	head, body, tail := a.frame(out.b, extra, m)
	if len(body) <= bufferSize {
		out.b = append(append(head, body...), tail...)
		return l.send(out.b)
	}
	for _, part := range [][]byte{head, body, tail} {
		if err := l.send(part); err != nil {
			return err
		}
	}
	return nil
}

type formattedDate struct {
	second int64
	text   string
}

var lastDate atomic.Pointer[formattedDate]

// date formats the time once a second, since a flood is answered with little else.
func date() string {
	now, last := time.Now(), lastDate.Load()
	if last == nil || last.second != now.Unix() {
		last = &formattedDate{now.Unix(), now.UTC().Format(http.TimeFormat)}
		lastDate.Store(last)
	}
	return last.text
}
