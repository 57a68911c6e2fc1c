package redis

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// probeWhileUp lets a sidecar without traffic notice an outage.
	probeWhileUp = 2 * time.Second
	// probeWhileDown bounds how long Redis can be back unnoticed.
	probeWhileDown = 250 * time.Millisecond
)

// A breaker opens on the first failure, and closes when a probe succeeds. Probes run
// beside the traffic, so no request pays to find out, and the first runs at once, so
// one broken connection costs only a moment.
type breaker struct {
	cause   atomic.Pointer[error]
	tripped chan struct{}
	// probed is closed once the first probe has ended.
	probed chan struct{}
	stop   func()
}

// newBreaker calls changed, from one goroutine, when a probe finds the health changed.
func newBreaker(probe func(context.Context) error, changed func(error)) *breaker {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	b := &breaker{tripped: make(chan struct{}, 1), probed: make(chan struct{}), stop: func() { cancel(); <-done }}
	go func() {
		defer close(done)
		probed := sync.OnceFunc(func() { close(b.probed) })
		defer probed()
		for down := false; ; {
			err := probe(ctx)
			if ctx.Err() != nil {
				return
			}
			pause, tripped := probeWhileUp, b.tripped
			if err != nil {
				b.cause.Store(&err)
				pause, tripped = probeWhileDown, nil
			} else {
				b.cause.Store(nil)
			}
			if down != (err != nil) && changed != nil {
				changed(err)
			}
			down = err != nil
			probed()
			select {
			case <-ctx.Done():
				return
			case <-tripped:
			case <-time.After(pause):
			}
		}
	}()
	return b
}

func (b *breaker) err() error {
	if cause := b.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (b *breaker) trip(err error) {
	b.cause.Store(&err)
	select {
	case b.tripped <- struct{}{}:
	default:
	}
}
