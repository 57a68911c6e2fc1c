package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// staleAfter is how long an application's connection may have been idle for a request
// that must not be sent twice. After that, the application may be about to close it,
// which would leave the request's fate unknown.
const staleAfter = 500 * time.Millisecond

// A stage is what the client's side of a relay is doing.
type stage uint8

const (
	waiting stage = iota
	// deciding lasts from a request's first byte until it is refused or passed on.
	deciding
	sending
)

// A relay carries HTTP/1 with two goroutines, so that both directions stream at once and
// either peer's leaving is noticed. The one in this file reads the client, and the one in
// reply.go the application. One exchange is under way at a time: a pipelined request waits.
type relay struct {
	*connection
	readers sync.WaitGroup
	// afterBody allows the empty lines that old clients send after a POST.
	afterBody bool
	timed     bool

	mu      sync.Mutex
	changed sync.Cond
	app     *link
	idleAt  time.Time
	stage   stage
	// answering says that the exchange is with the application, whose side then owns the writes to the client.
	answering bool
	exchange  exchange
	tunnel    bool
	// last says that no further request is taken.
	last bool
	// fault is the answer to a request whose body turned out to be malformed.
	fault *Answer
}

// An exchange is what the application's side must know of a request.
type exchange struct {
	Verdict
	manner
	upgrades, continued bool
}

// relay serves the connection. app is nil unless the application has been dialled already.
func (c *connection) relay(app *link) {
	r := &relay{connection: c}
	r.changed.L = &r.mu
	if app != nil {
		r.adopt(app)
	}
	c.onDrain(r.drain)
	for more := true; more; {
		more = r.awaitRequest() && r.serveRequest()
	}

	r.mu.Lock()
	r.last = true
	for r.answering {
		r.changed.Wait()
	}
	app, r.app = r.app, nil
	r.mu.Unlock()
	if app != nil {
		_ = app.Close()
	}
	r.readers.Wait()
	r.client.linger()
}

// adopt makes app the application's connection. The caller holds r.mu, or is alone.
func (r *relay) adopt(app *link) {
	r.app, r.idleAt = app, time.Now()
	r.readers.Go(func() { r.readReplies(app) })
}

// drain ends the connection if it is between requests.
func (r *relay) drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stage == waiting && !r.answering {
		r.last = true
		r.client.interrupt()
	}
}

// awaitRequest reports whether a request has begun whose turn it is.
func (r *relay) awaitRequest() bool {
	r.mu.Lock()
	r.stage = waiting
	over := !r.answering && (r.last || r.server.draining.Load())
	// While there is a connection to the application, its keep-alive rules hold.
	if r.timed = r.app == nil; r.timed && !over {
		r.client.readWithin(r.server.bounds.Idle)
	}
	r.mu.Unlock()
	if over {
		return false
	}
	if err := r.client.await(); err != nil {
		r.clientEnded(err)
		return false
	}

	r.mu.Lock()
	for r.answering && !r.tunnel {
		r.changed.Wait()
	}
	r.stage = deciding
	tunnel, last, app := r.tunnel, r.last, r.app
	if tunnel {
		r.stage = sending
	}
	r.mu.Unlock()
	if tunnel && app != nil {
		_, err := pump(app, r.client, nil)
		r.clientEnded(err)
	}
	return !tunnel && !last
}

// clientEnded passes the end of the client's bytes on to the application.
func (r *relay) clientEnded(err error) {
	r.mu.Lock()
	r.last = true
	app, answering, watcher, runOn := r.app, r.answering, r.exchange.Watcher, r.exchange.RunOn
	r.mu.Unlock()
	if !answering || app == nil {
		return
	}
	if watcher != nil {
		watcher.Left()
	}
	switch {
	case runOn > 0:
		app.readWithin(runOn)
	case errors.Is(err, io.EOF) || watcher != nil && r.stage == waiting:
		// The client may still be listening. If it is not, the Watcher should know how long the application works on.
		_ = app.CloseWrite()
		app.losePatience()
	default:
		app.abort()
	}
}

// serveRequest reports whether the connection can take another.
func (r *relay) serveRequest() bool {
	in := newIncoming(r)
	defer in.release()
	text, refusal := r.readHead()
	if text == "" && refusal == nil {
		return len(r.client.unread()) == 0 && r.afterBody
	} else if refusal == nil {
		refusal = in.parse(text)
	}
	if refusal != nil {
		r.server.refused(refusal.Status)
		_ = r.client.sendAnswer(refusal, nil, manner{closes: true, headOnly: in.Method == http.MethodHead})
		return false
	}
	in.body, r.afterBody = framingOf(in.Size), in.Method == http.MethodPost

	x := exchange{Verdict: r.server.gate.Admit(&in.Request), upgrades: in.upgrades}
	x.manner, x.continued = manner{in.http10, in.Method == http.MethodHead, in.closes}, in.continued
	if x.Answer != nil {
		return r.answer(in, x.Answer, x.Header, x.manner)
	}
	if x.Delay > 0 && !r.wait(x.Delay) {
		x.finish(Outcome{End: NotSent})
		return false
	}
	app := r.begin(&x)
	if app == nil {
		x.finish(Outcome{End: NotSent})
		r.server.refused(unreachable.Status)
		// On a new connection, the client may reach a pod that works.
		x.closes = true
		return r.answer(in, unreachable, x.ownHeader(), x.manner)
	}
	return r.forward(in, app, x.TrustedPeer)
}

// readHead gives neither text nor a refusal if the client has left, or has sent only an empty line.
func (r *relay) readHead() (string, *Answer) {
	client := r.client
	if r.timed {
		client.readAtLeisure()
	}
	for r.afterBody && (client.unread()[0] == '\r' || client.unread()[0] == '\n') {
		if client.take(1); len(client.unread()) == 0 {
			return "", nil
		}
	}
	for seen := 0; ; {
		unread := client.unread()
		n := headLength(unread, seen)
		if n > maxHead || n == 0 && len(unread) >= maxHead {
			return "", largeHead
		}
		if n > 0 {
			text := string(unread[:n])
			if client.take(n); seen > 0 {
				client.readAtLeisure()
			}
			return text, nil
		}
		if seen == 0 {
			client.readWithin(r.server.bounds.Head)
		}
		seen = len(unread)
		if err := client.fill(); isTimeout(err) {
			return "", slowHead
		} else if err != nil {
			return "", nil
		}
	}
}

// answer gives an answer in the application's place.
func (r *relay) answer(in *incoming, a *Answer, extra []Field, m manner) bool {
	// The application counts this as idle time and the client does not, so its closing would come as a surprise.
	r.mu.Lock()
	r.dropStale()
	r.mu.Unlock()
	if !r.server.bodies.holdFor(a) {
		a, extra = noMemory, nil
	}
	defer r.server.bodies.releaseFor(a)
	m.closes = m.closes || !in.canDiscard() || r.server.draining.Load()
	return r.client.sendAnswer(a, extra, m) == nil && !m.closes && in.discard() == nil
}

// wait reports whether the client is still there after a delay.
func (r *relay) wait(delay time.Duration) bool {
	until := time.Now().Add(delay)
	r.client.readWithin(delay)
	defer r.client.readAtLeisure()
	for len(r.client.unread()) < bufferSize {
		if err := r.client.fill(); err != nil {
			return isTimeout(err)
		}
	}
	time.Sleep(time.Until(until))
	return true
}

// dropStale closes a connection that the application may be about to close. The caller holds r.mu.
func (r *relay) dropStale() {
	if r.app != nil && time.Since(r.idleAt) > staleAfter {
		_ = r.app.Close()
		r.app = nil
	}
}

// begin hands an exchange to the application's side. It gives nil if there is no connection to be had.
func (r *relay) begin(x *exchange) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if x.RunOn > 0 {
		r.dropStale()
	}
	if r.app == nil {
		r.mu.Unlock()
		app, err := r.dial()
		r.mu.Lock()
		if err != nil {
			return nil
		}
		r.adopt(app)
	}
	r.stage, r.answering, r.exchange = sending, true, *x
	return r.app
}

// forward sends the request to the application, and reports whether all of it went.
func (r *relay) forward(in *incoming, app *link, trustedPeer bool) bool {
	forwardedFor := r.peerText
	if trustedPeer {
		forwardedFor = ""
	}
	out := newScratch()
	out.b = in.appendTo(out.b, forwardedFor)
	early := in.sent.content
	if len(early) <= bufferSize {
		// A small request goes in one write.
		n, _ := in.body.scan(r.client.unread()) // the loop below meets any error again
		out.b, early = append(append(out.b, early...), r.client.unread()[:n]...), nil
		r.client.take(n)
	}
	err := app.send(out.b)
	if out.release(); err == nil && len(early) > 0 {
		err = app.send(early)
	}
	in.sent.release()
	in.decoded.release()

	for err == nil && in.body.state != ended {
		n, malformed := in.body.scan(r.client.unread())
		if n > 0 {
			err = app.send(r.client.unread()[:n])
			r.client.take(n)
			continue
		}
		if malformed != nil {
			r.mu.Lock()
			r.fault = badFraming
			r.mu.Unlock()
			r.clientEnded(malformed)
			return false
		}
		if gone := r.client.fill(); gone != nil {
			r.clientEnded(gone)
			return false
		}
	}
	if err != nil {
		// The application's side still passes on whatever it has answered.
		app.losePatience()
	}
	return err == nil
}

func (v *Verdict) finish(outcome Outcome) {
	if v.Watcher != nil {
		v.Watcher.Finished(outcome)
	}
}

func (v *Verdict) ownHeader() []Field {
	return append(v.Header[:len(v.Header):len(v.Header)], v.OwnHeader...)
}
