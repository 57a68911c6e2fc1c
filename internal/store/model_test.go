package store_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
	"github.com/limiter-operator/limiter/internal/store/memory"
	"github.com/limiter-operator/limiter/internal/testbed/redistest"
)

// A model is an algorithm as its description reads. It keeps no state but the admitted
// requests, and works everything out from them, in integers, each time it is asked.
type model struct {
	algorithm                  v1.Algorithm
	requests, capacity, window int64
	admitted                   []charge
}

type charge struct{ at, cost int64 }

func (m *model) sum(from, until int64) (sum int64) {
	for _, c := range m.admitted {
		if from <= c.at && c.at < until {
			sum += c.cost
		}
	}
	return sum
}

func (m *model) admits(now, cost int64) bool {
	history, w := append(slices.Clone(m.admitted), charge{at: now}), m.window
	switch m.algorithm {
	case v1.SlidingWindow:
		return m.sum(now-w+1, now+1)+cost <= m.capacity
	case v1.FixedWindow:
		var start int64
		for _, c := range history {
			if c.at >= start+w {
				start = c.at
			}
		}
		return m.sum(start, now+1)+cost <= m.capacity
	case v1.SlidingWindowCounter:
		var start, before int64
		for _, c := range history {
			if c.at >= start+2*w {
				start, before = c.at, 0
			} else if c.at >= start+w {
				start, before = start+w, m.sum(start, start+w)
			}
		}
		return before*(start+w-now)+(m.sum(start, now+1)+cost)*w <= m.capacity*w
	default:
		// Tokens are counted in parts of 1/w, so that each microsecond adds a whole number.
		tokens, last := m.capacity*w, history[0].at
		for _, c := range history {
			tokens, last = min(m.capacity*w, tokens+(c.at-last)*m.requests)-c.cost*w, c.at
		}
		return tokens >= cost*w
	}
}

func drawPause(t *rapid.T, window time.Duration) time.Duration {
	return rapid.OneOf(
		rapid.SampledFrom([]time.Duration{0, 0, time.Microsecond, window / 3, window - time.Microsecond, window, 2 * window}),
		rapid.Map(rapid.Int64Range(0, window.Microseconds()), func(n int64) time.Duration { return time.Duration(n) * time.Microsecond }),
	).Draw(t, "pause")
}

func drawAllowance(t *rapid.T, c *store.Check) {
	c.Requests = rapid.Int64Range(1, 7).Draw(t, "requests")
	c.Capacity = c.Requests
	if a := c.Limit.Algorithm; a == v1.TokenBucket || a == v1.LeakyBucket || a == v1.GCRA {
		c.Capacity = rapid.Int64Range(1, 9).Draw(t, "burst")
	}
}

var windows = rapid.SampledFrom([]time.Duration{10 * time.Millisecond, time.Second, 7 * time.Second, time.Hour, 31 * 24 * time.Hour})

func TestStoresFollowThePlainModel(t *testing.T) {
	inBothStores(t, func(b *bench) {
		rapid.Check(b.T, func(t *rapid.T) {
			b.set(newClock().now())
			c := newCheck(rapid.SampledFrom(rateAlgorithms).Draw(t, "algorithm"), 0, windows.Draw(t, "window"))
			drawAllowance(t, &c)
			m := &model{algorithm: c.Limit.Algorithm, requests: c.Requests, capacity: c.Capacity, window: c.Limit.Window.Microseconds()}
			for range 40 {
				b.advance(drawPause(t, c.Limit.Window) / time.Duration(rapid.IntRange(1, 8).Draw(t, "haste")))
				c.Cost = rapid.Int64Range(1, min(3, c.Capacity)).Draw(t, "cost")
				now := b.now().UnixMicro()
				_, results := b.ask(c)
				got, wait := results[0], results[0].Wait.Microseconds()
				if want := m.admits(now, c.Cost); want != (got.Verdict == store.Allowed) {
					t.Fatalf("got %+v; the model admits: %v", got, want)
				} else if want {
					m.admitted = append(m.admitted, charge{now, c.Cost})
				} else if !m.admits(now+wait, c.Cost) || m.admits(now+wait-1, c.Cost) {
					t.Fatalf("a retry does not first pass after %v", got.Wait)
				}
				if !m.admits(now, got.Remaining) || m.admits(now, got.Remaining+1) {
					t.Fatalf("the model does not have %d left", got.Remaining)
				}
			}
		})
	})
}

func TestWaitIsTrueAfterAnEdit(t *testing.T) {
	inBothStores(t, func(b *bench) {
		rapid.Check(b.T, func(t *rapid.T) {
			b.set(newClock().now())
			c := newCheck(rapid.SampledFrom(rateAlgorithms).Draw(t, "algorithm"), 0, windows.Draw(t, "window"))
			for range 4 {
				drawAllowance(t, &c)
				b.advance(drawPause(t, c.Limit.Window) / 4)
				_, results := b.ask(c)
				for results[0].Verdict == store.Allowed {
					_, results = b.ask(c)
				}
				wait := results[0].Wait
				b.advance(wait - time.Microsecond)
				if _, early := b.ask(c); early[0].Verdict == store.Allowed {
					t.Fatalf("a retry passed before its wait of %v", wait)
				}
				b.advance(time.Microsecond)
				if _, due := b.ask(c); due[0].Verdict != store.Allowed {
					t.Fatalf("a retry after %v got %+v", wait, due[0])
				}
			}
		})
	})
}

func drawLimit(t *rapid.T) store.Check {
	c := newCheck(rapid.SampledFrom(append(rateAlgorithms, v1.Concurrency)).Draw(t, "algorithm"), 0, 0)
	l := c.Limit
	if l.Algorithm != v1.Concurrency {
		l.Window = rapid.SampledFrom([]time.Duration{time.Second, 7 * time.Second, time.Minute}).Draw(t, "window")
		l.Reserves = rapid.Bool().Draw(t, "reserves")
	}
	if l.Algorithm == v1.LeakyBucket && !l.Reserves {
		l.MaxDelay = 2 * time.Second
	}
	if rapid.Bool().Draw(t, "lockout") {
		l.Lockout = store.LockoutTerms{Duration: 2 * time.Second, Max: 9 * time.Second, ForgetAfter: 20 * time.Second}
	}
	drawAllowance(t, &c)
	return c
}

func TestStoresAgreeOnRequestsAnswersAndEdits(t *testing.T) {
	now, server := newClock(), redistest.Start(t)
	_, shared := openRedis(t, server, now)
	rapid.Check(t, func(t *rapid.T) {
		local := memory.New(memory.Options{Clock: now.now})
		limits := rapid.SliceOfN(rapid.Custom(drawLimit), 1, 3).Draw(t, "limits")
		var open []store.Settlement
		request := func(t *rapid.T) {
			checks, token, who := make([]store.Check, len(limits)), store.NewToken(), rapid.ByteRange(0, 1).Draw(t, "client")
			for i, c := range limits {
				c.Client[0], c.Subject[0] = who, who
				c.Cost, c.CannotWait = rapid.Int64Range(0, 3).Draw(t, "cost"), rapid.IntRange(0, 5).Draw(t, "queue") == 5
				if checks[i] = c; c.Limit.Holds() && c.Cost > 0 {
					open = append(open, store.Settlement{Check: c, Token: token})
				}
			}
			want, got := make([]store.Result, len(checks)), make([]store.Result, len(checks))
			if err := shared.Decide(checks, token, want); err != nil {
				t.Fatal(err)
			}
			_ = local.Decide(checks, token, got)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("-redis +memory:\n%s", diff)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": request, "another request": request, "a third request": request,
			"pause": func(t *rapid.T) { now.advance(drawPause(t, 13*time.Second)) },
			"edit": func(t *rapid.T) {
				c := &limits[rapid.IntRange(0, len(limits)-1).Draw(t, "limit")]
				edited := *c.Limit
				edited.Shadow = rapid.IntRange(0, 3).Draw(t, "mode") == 3
				c.Limit = &edited
				drawAllowance(t, c)
			},
			"answer": func(t *rapid.T) {
				if len(open) == 0 {
					return
				}
				s := open[len(open)-1-rapid.IntRange(0, len(open)-1).Draw(t, "hold")]
				s.Action = rapid.SampledFrom([]store.Action{store.Confirm, store.Release, store.Renew}).Draw(t, "action")
				if err := shared.Settle([]store.Settlement{s}); err != nil {
					t.Fatal(err)
				}
				_ = local.Settle([]store.Settlement{s})
			},
		})
	})
	server.RequireEveryKeyExpires()
}
