package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// readReplies is the application's side of a relay. It ends when the application's connection does.
func (r *relay) readReplies(app *link) {
	defer app.release()
	for {
		err := app.await()
		r.mu.Lock()
		if r.app != app || !r.answering && r.stage == deciding {
			// A request that has not been passed on yet gets a new connection.
			if r.app == app {
				r.app = nil
			}
			r.mu.Unlock()
			_ = app.Close()
			return
		}
		p := reply{relay: r, app: app, exchange: r.exchange}
		asked := r.answering
		r.last = r.last || !asked
		r.mu.Unlock()

		more := false
		if asked {
			more = p.pass(err)
		} else if err == nil {
			// A server may say 408 before it closes.
			_ = r.client.send(app.unread())
		}

		r.mu.Lock()
		r.answering, r.exchange, r.idleAt = false, exchange{}, time.Now()
		r.last = r.last || !more || r.server.draining.Load()
		last := r.last
		if last {
			r.mirrorClose()
		}
		r.changed.Broadcast()
		r.mu.Unlock()
		if last {
			return
		}
	}
}

// mirrorClose tells the client that nothing more will come. The caller holds r.mu.
func (r *relay) mirrorClose() {
	_ = r.client.CloseWrite()
	switch {
	case r.tunnel:
		r.client.losePatience()
	case r.stage == sending:
		// The application may still be reading.
		r.client.readWithin(r.server.bounds.Body)
	default:
		r.client.interrupt()
	}
}

// A reply is the application's answer on its way to the client.
type reply struct {
	*relay
	exchange
	app  *link
	head replyHead
	// unheard says that the client is gone, and the answer is read only for the Watcher.
	unheard bool
}

// pass reports whether the connection can carry another exchange. err is that of the wait for the first byte.
func (p *reply) pass(err error) bool {
	if err == nil {
		err = p.passInterim()
	}
	if err != nil {
		p.fail(err)
		return false
	}
	if p.head.status == http.StatusSwitchingProtocols {
		p.mu.Lock()
		p.tunnel = true
		p.changed.Broadcast()
		p.mu.Unlock()
		p.Keep = 0
	}
	if p.Watcher != nil {
		p.Watcher.Answered(p.head.status)
	}
	if err := p.passFinal(); err != nil {
		p.finish(Outcome{End: Broken})
		_ = p.app.Close()
		if p.head.body.state == untilClose {
			p.client.abort()
		}
		return false
	}
	return !p.head.closes && !p.closes && !p.unheard
}

// passInterim passes 1xx answers on, until p.head is the final one.
func (p *reply) passInterim() error {
	for {
		if err := p.head.read(p.app, p.headOnly); err != nil {
			return err
		}
		switch status := p.head.status; {
		case status == http.StatusSwitchingProtocols && !p.upgrades:
			return errBadAnswer
		case status >= 200 || status == http.StatusSwitchingProtocols:
			return nil
		case status == http.StatusContinue && p.continued:
			p.continued = false
		default:
			if err := p.send(p.app.unread()[:p.head.length]); err != nil {
				return err
			}
		}
		p.app.take(p.head.length)
	}
}

// fail ends an exchange that has no answer. If the application closed, so does the
// proxy, since clients know when to retry on a closed connection, and not on a 502.
func (p *reply) fail(err error) {
	p.finish(Outcome{End: Broken})
	_ = p.app.Close()
	p.mu.Lock()
	answer := p.fault
	p.mu.Unlock()
	if errors.Is(err, errBadAnswer) {
		answer = badAnswer
	}
	if answer != nil {
		p.closes = true
		p.server.refused(answer.Status)
		_ = p.client.sendAnswer(answer, p.ownHeader(), p.manner)
	}
}

// passFinal tells the Watcher of the answer's end, unless it fails before that.
func (p *reply) passFinal() error {
	var fields []Field
	body := &p.head.body
	if p.Keep > 0 {
		fields, body.copy = p.head.copyFields(), &bodyCopy{budget: &p.server.bodies, bound: p.Keep}
		defer body.copy.release()
	}
	extra := p.Header
	if p.server.draining.Load() {
		extra = append(extra[:len(extra):len(extra)], Field{"Connection", "close"})
	}
	out := newScratch()
	out.b = p.head.appendTo(out.b, extra)
	p.app.take(p.head.length)

	for {
		n, malformed := body.scan(p.app.unread())
		next := p.app.unread()[:n]
		if out != nil {
			out.b = append(out.b, next...)
			next = out.b
		}
		if body.state == ended {
			p.finish(Outcome{Kept: body.copy.answer(p.head.status, fields)})
		}
		err := p.send(next)
		if p.app.take(n); out != nil {
			out.release()
			out = nil
		}
		switch {
		case body.state == ended:
			return nil
		case err != nil || malformed != nil:
			return errors.Join(err, malformed)
		}
		if err := p.app.fill(); errors.Is(err, io.EOF) && body.state == untilClose {
			body.state = ended
		} else if err != nil {
			return err
		}
	}
}

// send fails if the client is gone, unless the call is to run on.
func (p *reply) send(b []byte) error {
	if p.unheard || len(b) == 0 {
		return nil
	}
	err := p.client.send(b)
	if p.unheard = err != nil; !p.unheard {
		return nil
	}
	if p.Watcher != nil {
		p.Watcher.Left()
	}
	if p.RunOn == 0 {
		return err
	}
	p.app.readWithin(p.RunOn)
	return nil
}
