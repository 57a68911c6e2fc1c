package proxy

import (
	"sync"
)

// An incoming is an HTTP/1 request, from its first byte until its last has been passed on.
type incoming struct {
	head
	relay *relay
	body  framing
	// sent is the part of the body that Buffer has read, as it was sent, and
	// decoded is the same without its chunks.
	sent, decoded bodyCopy
	// continued says that the client has been told to send its body.
	continued bool
}

var incomings = sync.Pool{New: func() any { return new(incoming) }}

func newIncoming(r *relay) *incoming {
	in := incomings.Get().(*incoming)
	in.reset()
	in.relay, in.Peer, in.Port, in.Body = r, r.peer, r.route.Port, in
	in.sent, in.decoded = bodyCopy{budget: &r.server.bodies}, bodyCopy{budget: &r.server.bodies}
	return in
}

func (in *incoming) release() {
	in.sent.release()
	in.decoded.release()
	*in = incoming{head: in.head}
	incomings.Put(in)
}

// Buffer implements Body.
func (in *incoming) Buffer(bound int64) ([]byte, error) {
	if in.Size > bound {
		return nil, ErrBodyTooLarge
	}
	client, content := in.relay.client, &in.sent
	if in.sent.bound = in.Size; in.chunked {
		// A chunk of one byte takes six to send.
		in.sent.bound, in.decoded.bound = 6*bound+2*maxHead, bound
		content, in.body.copy = &in.decoded, &in.decoded
		defer func() { in.body.copy = nil }()
	}
	if in.continued = in.expects; in.expects && client.send(continueMessage) != nil {
		return nil, ErrBodyBroken
	}
	client.readWithin(in.relay.server.bounds.Body)
	defer client.readAtLeisure()
	for {
		unread := client.unread()
		if !in.chunked {
			unread = unread[:min(int64(len(unread)), in.body.left)]
		}
		// What has been scanned must be kept, so the room comes first.
		if !in.sent.reserve(len(unread)) {
			return nil, in.sent.err
		}
		n, err := in.body.scan(unread)
		in.sent.add(unread[:n])
		client.take(n)
		if content.err != nil || err == nil && in.body.state == ended {
			return content.content, content.err
		}
		if err == nil {
			err = client.fill()
		}
		if isTimeout(err) {
			return nil, ErrBodyTooSlow
		} else if err != nil {
			return nil, ErrBodyBroken
		}
	}
}

// maxDiscard bounds the body that is read and dropped to keep a refused client's connection.
const maxDiscard = 64 << 10

func (in *incoming) canDiscard() bool {
	return in.body.state == ended || in.body.state == inLength && in.body.left <= maxDiscard && in.expects == in.continued
}

func (in *incoming) discard() error {
	if in.body.state == ended {
		return nil
	}
	client := in.relay.client
	client.readWithin(in.relay.server.bounds.Body)
	defer client.readAtLeisure()
	for in.body.state != ended {
		if err := client.await(); err != nil {
			return err
		}
		n, _ := in.body.scan(client.unread()) // a body with a length cannot be malformed
		client.take(n)
	}
	return nil
}
