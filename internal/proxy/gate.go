// Package proxy carries connections between clients and an application, and asks a
// Gate about each HTTP request on them. It knows nothing of policies.
//
// HTTP/1 is a relay: each client connection owns one connection to the application,
// messages pass as they were sent, and closing is mirrored. HTTP/2 goes through
// net/http. Any other protocol passes unread.
package proxy

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A Gate decides what becomes of each request. It is called from many goroutines.
type Gate interface {
	// Inspects reports whether requests to the application's port need a decision.
	// Connections to other ports may be spliced unread.
	Inspects(port uint16) bool
	// Admit decides one request. The request is valid until Admit returns.
	Admit(r *Request) Verdict
	// NotHTTP tells that a connection to an inspected port carried another protocol.
	NotHTTP(port uint16)
}

// A Route says where one client connection leads.
type Route struct {
	// Port is the application's port, as policies know it.
	Port uint16
	// Upstream is the application's host:port.
	Upstream string
	// HTTP marks a port that is known to carry HTTP, whether or not the Gate inspects it.
	HTTP bool
}

// A Router finds the route of an accepted connection. An error closes the connection.
type Router func(net.Conn) (Route, error)

// A Request is the checked head of one request.
type Request struct {
	Method string
	// Host is the authority that the application will use, as sent.
	Host string
	// Path and Query are the target's parts as sent, still percent-encoded.
	Path, Query string
	// Header has canonical names, and no Host.
	Header http.Header
	// Size is the body's declared length, or -1.
	Size int64
	Peer netip.Addr
	Port uint16
	Body Body
}

// The ways in which Body.Buffer fails. Each reads as what is said of a body.
var (
	ErrBodyTooLarge = errors.New("is too large to read")
	ErrBodyTooSlow  = errors.New("did not arrive in time")
	ErrBodyBroken   = errors.New("is cut short or badly framed")
	ErrNoBodyMemory = errors.New("cannot be read while so many others are")
)

// A Body is a request body that nothing has read yet.
type Body interface {
	// Buffer reads the whole body, without its transfer coding, into memory. It is
	// called at most once. Whatever it returns, an admitted request's body reaches
	// the application as the client sent it.
	Buffer(bound int64) ([]byte, error)
}

// A Field is one header line.
type Field struct{ Name, Value string }

// Valid reports whether the field can be written as one line.
func (f Field) Valid() bool {
	return httpguts.ValidHeaderFieldName(f.Name) && httpguts.ValidHeaderFieldValue(f.Value)
}

// An Answer is a whole response. The proxy adds the framing, and turns an Answer
// to a gRPC call into the matching gRPC status.
type Answer struct {
	Status  int
	Header  []Field
	Body    []byte
	Trailer []Field
	// Message is what a gRPC client is told in place of the body.
	Message string
	// Exhausted makes the gRPC status RESOURCE_EXHAUSTED, whatever Status is.
	Exhausted bool
}

// A Verdict is a Gate's decision. The zero value passes the request on.
type Verdict struct {
	// Answer, if set, goes to the client, and the application sees nothing.
	// The proxy does not change it, so it may be shared.
	Answer *Answer
	// Header is added to the final answer, whoever gives it, unless that has a field of the name.
	Header []Field
	// OwnHeader is added to an answer that the proxy gives because the application does not.
	OwnHeader []Field
	// TrustedPeer keeps the peer out of X-Forwarded-For.
	TrustedPeer bool
	// Delay holds the request back. A client that leaves ends the wait.
	Delay time.Duration
	// Keep, if positive, asks for a copy of the application's answer if its body
	// fits in this many bytes, and its fields in the bound on a head.
	Keep int64
	// RunOn is how long the call to the application goes on after the client has left.
	RunOn time.Duration
	// Watcher, if set, follows a request that is passed on.
	Watcher Watcher
}

// A Watcher follows one admitted request. The proxy waits for each call, so
// that what a client does next meets its effects.
type Watcher interface {
	// Answered gives the application's final status before the client sees it.
	// For gRPC it is grpc-status by the usual HTTP mapping. It is called at most once.
	Answered(status int)
	// Left tells that the client has stopped sending or gone away. It may come
	// from another goroutine, and at any time, even after Finished.
	Left()
	// Finished is called exactly once: before the last byte of the answer goes to
	// the client, or as soon as the exchange has failed. A tunnel finishes when it closes.
	Finished(Outcome)
}

// An End is the way in which an exchange ended.
type End uint8

// The ends of an exchange.
const (
	// Complete: the application's whole answer was read.
	Complete End = iota
	// NotSent: no byte of the request was written to the application.
	NotSent
	// Broken: the application may have got the request, and gave no whole answer.
	Broken
)

// An Outcome is what became of an admitted request.
type Outcome struct {
	End End
	// Kept is the copy that Verdict.Keep asked for, without hop-by-hop and framing
	// fields. It is nil if the answer is incomplete or too large.
	Kept *Answer
}
