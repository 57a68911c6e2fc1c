package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

// maxBatch bounds one script call, during which Redis serves nobody else.
const maxBatch = 256

// A call is an operation on its way through the batcher.
type call struct {
	operation
	deadline time.Time
	reply    string
	err      error
	// wake gets true when the call is to send the next batch, and false when it has its reply.
	wake chan bool
}

var calls = sync.Pool{New: func() any { return &call{wake: make(chan bool, 1)} }}

// A batcher keeps one script call in flight. Operations that arrive meanwhile go
// together in the next, which the first of them sends. So a lone request waits for
// no timer and no other goroutine.
type batcher struct {
	send func(ctx context.Context, keys, args [][]byte) ([]string, error)

	mu      sync.Mutex
	sending bool
	queue   []*call

	// Only the sender uses these.
	batch      []*call
	keys, args [][]byte
}

// do returns when c has its reply or error, at c.deadline at the latest.
func (b *batcher) do(c *call) {
	b.mu.Lock()
	b.queue = append(b.queue, c)
	wait := b.sending
	b.sending = true
	b.mu.Unlock()
	if wait && !<-c.wake {
		return
	}

	b.mu.Lock()
	n := min(len(b.queue), maxBatch)
	b.batch = append(b.batch[:0], b.queue[:n]...)
	b.queue = b.queue[:copy(b.queue, b.queue[n:])]
	b.mu.Unlock()

	b.flush()
	for _, other := range b.batch[1:] {
		other.wake <- false
	}

	b.mu.Lock()
	if b.sending = len(b.queue) > 0; b.sending {
		b.queue[0].wake <- true
	}
	b.mu.Unlock()
}

func (b *batcher) flush() {
	b.keys, b.args = b.keys[:0], b.args[:0]
	for _, c := range b.batch {
		b.keys, b.args = append(b.keys, c.keys...), append(b.args, c.arg)
	}
	// The first call is the oldest.
	ctx, cancel := context.WithDeadline(context.Background(), b.batch[0].deadline)
	defer cancel()
	replies, err := b.send(ctx, b.keys, b.args)
	if err == nil && len(replies) != len(b.batch) {
		err = fmt.Errorf("the script gave %d replies to %d operations", len(replies), len(b.batch))
	}
	for i, c := range b.batch {
		switch {
		case err != nil:
			c.reply, c.err = "", err
		case strings.HasPrefix(replies[i], "-"):
			c.reply, c.err = "", errors.New(replies[i][1:])
		default:
			c.reply, c.err = replies[i], nil
		}
	}
}
