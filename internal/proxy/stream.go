package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A stream is one HTTP/2 request.
type stream struct {
	*bridge
	Verdict
	w http.ResponseWriter
	r *http.Request
	// early is the part of the body that Buffer has read.
	early bodyCopy
	// spill is what it read last, and had no room for.
	spill []byte
}

func (s *stream) serve() {
	r := s.r
	s.early.budget = &s.server.bodies
	defer s.early.release()
	delete(r.Header, "Host")
	request := Request{Method: r.Method, Host: r.Host, Header: r.Header, Size: r.ContentLength, Peer: s.peer, Port: s.route.Port, Body: s}
	refusal := request.setTarget(r.RequestURI)
	if !httpguts.ValidHostHeader(r.Host) || r.Host == "" {
		refusal = badHost
	} else if !httpguts.ValidHeaderFieldName(r.Method) {
		refusal = badRequestLine
	}
	if refusal != nil {
		s.server.refused(refusal.Status)
		s.answer(refusal, nil)
		return
	}
	if s.Verdict = s.server.gate.Admit(&request); s.Answer != nil {
		s.answer(s.Answer, s.Header)
		return
	}
	if s.Delay > 0 && !receive(r.Context(), time.After(s.Delay)) || !receive(r.Context(), s.slots) {
		s.finish(Outcome{End: NotSent})
		return
	}
	defer func() { s.slots <- struct{}{} }()
	s.call(&request)
}

// receive reports false if ctx ends first.
func receive[T any](ctx context.Context, from <-chan T) bool {
	select {
	case <-from:
		return true
	case <-ctx.Done():
		return false
	}
}

// Buffer implements Body.
func (s *stream) Buffer(bound int64) ([]byte, error) {
	if s.r.ContentLength > bound {
		return nil, ErrBodyTooLarge
	}
	s.early.bound = bound
	control := http.NewResponseController(s.w)
	_ = control.SetReadDeadline(time.Now().Add(s.server.bounds.Body))
	defer func() { _ = control.SetReadDeadline(time.Time{}) }()
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := s.r.Body.Read(buf[:])
		switch s.early.add(buf[:n]); {
		case s.early.err != nil:
			s.spill = bytes.Clone(buf[:n])
			return nil, s.early.err
		case errors.Is(err, io.EOF):
			return s.early.content, nil
		case isTimeout(err):
			return nil, ErrBodyTooSlow
		case err != nil:
			return nil, ErrBodyBroken
		}
	}
}

// call passes the request on, and the answer back.
func (s *stream) call(request *Request) {
	ctx := s.r.Context()
	if s.Watcher != nil {
		defer context.AfterFunc(ctx, s.Watcher.Left)()
	}
	if s.RunOn > 0 {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.RunOn > 0 {
		defer context.AfterFunc(s.r.Context(), func() { time.AfterFunc(s.RunOn, cancel) })()
	}
	var sent atomic.Bool
	mayHaveRun := func() bool { return sent.Load() && s.faulted.Load() }
	trace := &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }, GotConn: func(httptrace.GotConnInfo) {
		if mayHaveRun() {
			cancel()
		}
	}}
	// An interim answer comes on the transport's goroutine, which must be done with s.w before this one goes on.
	turn := make(chan struct{}, 1)
	trace.Got1xxResponse = func(status int, header textproto.MIMEHeader) error {
		select {
		case turn <- struct{}{}:
			maps.Copy(s.w.Header(), header)
			s.w.WriteHeader(status)
			clear(s.w.Header())
			<-turn
		default:
		}
		return nil
	}
	response, err := s.transport.RoundTrip(s.outgoing(request).WithContext(httptrace.WithClientTrace(ctx, trace)))
	turn <- struct{}{}
	if err == nil {
		defer response.Body.Close()
		s.passAnswer(response)
		return
	}
	answer := badAnswer
	if _, notSent := errors.AsType[dialError](err); notSent && !mayHaveRun() {
		answer = unreachable
		s.finish(Outcome{End: NotSent})
	} else {
		s.broke()
	}
	if s.r.Context().Err() == nil {
		s.server.refused(answer.Status)
		s.answer(answer, s.ownHeader())
	}
}

// broke makes sure that the Watcher hears of a client that has left before it hears of the end.
func (s *stream) broke() {
	if s.Watcher != nil && s.r.Context().Err() != nil {
		s.Watcher.Left()
	}
	s.finish(Outcome{End: Broken})
}

func (s *stream) outgoing(request *Request) *http.Request {
	r := s.r
	// An opaque target is sent as it stands. One that begins like a host needs the real one before it.
	target := &url.URL{Scheme: "http", Host: s.route.Upstream, Opaque: request.Path, RawQuery: request.Query, ForceQuery: r.URL.ForceQuery}
	if strings.HasPrefix(target.Opaque, "//") {
		target.Opaque = "//" + request.Host + target.Opaque
	}
	out := &http.Request{Method: r.Method, URL: target, Host: request.Host, Header: r.Header, ContentLength: r.ContentLength, Trailer: r.Trailer}
	if r.ContentLength != 0 {
		body := &resendable{source: io.MultiReader(bytes.NewReader(s.early.content), bytes.NewReader(s.spill), r.Body), interrupt: r.Body}
		// The transport asks only when the application has turned the stream away, or has faulted.
		out.Body, out.GetBody = body, func() (_ io.ReadCloser, err error) {
			if s.faulted.Load() {
				return nil, errNoResend
			} else if body, err = body.again(); err != nil {
				return nil, dialError{err}
			}
			return body, nil
		}
	}
	if out.Header["User-Agent"] == nil {
		out.Header["User-Agent"] = nil
	}
	if forwards := out.Header["X-Forwarded-For"]; !s.TrustedPeer && len(forwards) > 0 {
		forwards[len(forwards)-1] = strings.TrimPrefix(forwards[len(forwards)-1]+", ", ", ") + s.peerText
	} else if !s.TrustedPeer {
		out.Header["X-Forwarded-For"] = []string{s.peerText}
	}
	return out
}

// writeHead sends the fields in s.w, with those of the extra ones that it lacks and none of net/http's.
func (s *stream) writeHead(status int, extra []Field) {
	header := s.w.Header()
	for _, f := range slices.DeleteFunc(slices.Clone(extra), func(f Field) bool { return len(header.Values(f.Name)) > 0 }) {
		header.Add(f.Name, f.Value)
	}
	for _, name := range []string{"Content-Length", "Content-Type", "Date"} {
		if header[name] == nil {
			header[name] = nil
		}
	}
	s.w.WriteHeader(status)
}

func (s *stream) passAnswer(response *http.Response) {
	// A gRPC call's status is in its trailers, unless it has nothing but a head.
	late := response.StatusCode == http.StatusOK && isGRPC(response.Header) && response.Header["Grpc-Status"] == nil
	if s.Watcher != nil && !late {
		s.Watcher.Answered(statusOf(response.StatusCode, response.Header))
	}
	var kept *bodyCopy
	if s.Keep > 0 {
		kept = &bodyCopy{budget: &s.server.bodies, bound: s.Keep}
		defer kept.release()
	}
	maps.Copy(s.w.Header(), response.Header)
	if len(response.Trailer) > 0 {
		s.w.Header().Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	s.writeHead(response.StatusCode, s.Header)

	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	// With a length, the client may act on the last byte without waiting for the stream's
	// end. So that byte is not flushed before the Watcher has heard.
	var last []byte
	for flusher, left := s.w.(http.Flusher), response.ContentLength; ; {
		if left != 0 && response.Header["Grpc-Status"] == nil && s.r.Method != http.MethodHead {
			flusher.Flush()
		}
		n, err := response.Body.Read(buf[:])
		kept.add(buf[:n])
		if left -= int64(n); left == 0 && n > 0 {
			last = bytes.Clone(buf[:n])
		} else if n > 0 {
			// If the client has left, its context ends the call when it should.
			_, _ = s.w.Write(buf[:n])
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			s.broke()
			panic(http.ErrAbortHandler)
		}
	}

	if s.Watcher != nil {
		if late {
			s.Watcher.Answered(statusOf(http.StatusInternalServerError, response.Trailer))
		}
		for _, f := range fieldsOf(response.Trailer) {
			kept.addTrailer(f)
		}
		s.finish(Outcome{Kept: kept.answer(response.StatusCode, fieldsOf(response.Header))})
	}
	if last != nil {
		_, _ = s.w.Write(last)
	}
	for name, values := range response.Trailer {
		s.w.Header()[http.TrailerPrefix+name] = values
	}
}

func fieldsOf(header http.Header) (fields []Field) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			fields = append(fields, Field{name, value})
		}
	}
	return fields
}

// answer gives an answer in the application's place.
func (s *stream) answer(a *Answer, extra []Field) {
	if !s.server.bodies.holdFor(a) {
		a, extra = noMemory, nil
	}
	defer s.server.bodies.releaseFor(a)
	if isGRPC(s.r.Header) {
		a = a.forGRPC()
	}
	header := s.w.Header()
	for _, f := range a.Header {
		header.Add(f.Name, f.Value)
	}
	if !isGRPC(header) && hasBody(a.Status) {
		header.Set("Content-Length", strconv.Itoa(len(a.Body)))
	}
	s.writeHead(a.Status, append(extra[:len(extra):len(extra)], Field{"Date", date()}))
	if len(a.Body) > 0 {
		_, _ = s.w.Write(a.Body)
	}
	for _, f := range a.Trailer {
		header.Add(http.TrailerPrefix+f.Name, f.Value)
	}
}
