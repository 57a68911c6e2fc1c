package memory

import (
	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
)

// A counter is one algorithm. Each has a twin in the Redis store's lua/algorithms.
type counter interface {
	// load sets c.state from c.record, as it stands now. It opens no window.
	load(c *check)
	// used is how much of the capacity is taken, in whole units.
	used(c *check) float64
	// wait is the time until there is room for an amount, which is at most the capacity.
	wait(c *check, amount float64) float64
	// charge adds an amount, with or without room, and saves the state.
	charge(c *check, amount float64)
}

var counters = map[v1.Algorithm]counter{
	v1.SlidingWindow:        slidingWindow{},
	v1.SlidingWindowCounter: slidingCounter{},
	v1.FixedWindow:          fixedWindow{},
	v1.TokenBucket:          bucket{},
	v1.LeakyBucket:          bucket{},
	v1.GCRA:                 bucket{},
	v1.Concurrency:          concurrency{},
}

// A state is a counter's numbers. Each algorithm uses some.
type state struct{ since, ends, used, before, rate float64 }

// A record is all that is kept of one client for one limit.
type record struct {
	// saved is the zero value until something is charged.
	saved   state
	expires float64
	log     []float64
	holds   map[store.Token]hold
	held    float64
	// Holds lapse no earlier than firstLapse, and no later than lastLapse.
	firstLapse, lastLapse float64
}

type hold struct{ amount, lapses float64 }

// A check is a store.Check being worked on.
type check struct {
	*store.Check
	store   *Store
	counter counter
	token   store.Token

	now, window, requests, capacity, cost float64

	record *record
	state
}

func (s *Store) newCheck(c *store.Check, token store.Token, now float64) check {
	return check{
		Check: c, store: s, counter: counters[c.Limit.Algorithm], token: token, now: now,
		window: micro(c.Limit.Window), requests: float64(c.Requests), capacity: float64(c.Capacity), cost: float64(c.Cost),
	}
}

func (c *check) name() name { return name{limit: c.Limit.ID, client: c.Client} }

// save keeps the state, which means nothing after it expires.
func (c *check) save(expires float64) {
	c.record.saved, c.record.expires = c.state, expires
	c.keep()
}

func (c *check) keep() {
	r := c.record
	c.store.counters.put(c.name(), r, 8*cap(r.log)+64*len(r.holds), max(r.expires, r.lastLapse+c.window), c.now)
}

// load reads the counter and the holds. A reservation whose lease ran out within the
// last window is confirmed.
func (c *check) load() {
	if c.record = c.store.counters.get(c.name()); c.record == nil {
		c.record = new(record)
	}
	c.counter.load(c)
	r := c.record
	if !c.Limit.Holds() || len(r.holds) == 0 || c.now < r.firstLapse {
		return
	}
	lapsed := 0.0
	r.firstLapse = r.lastLapse
	for token, h := range r.holds {
		if h.lapses > c.now {
			r.firstLapse = min(r.firstLapse, h.lapses)
			continue
		}
		if r.release(token); h.lapses > c.now-c.window {
			lapsed += h.amount
		}
	}
	if lapsed > 0 {
		c.counter.charge(c, lapsed)
	}
}

func (r *record) release(token store.Token) {
	r.held -= r.holds[token].amount
	delete(r.holds, token)
}

func (c *check) held() float64 {
	if !c.Limit.Holds() {
		return 0
	}
	return c.record.held
}

func (c *check) hold() {
	r := c.record
	r.release(c.token)
	r.lastLapse = c.now + micro(store.Lease)
	if len(r.holds) == 0 {
		r.holds, r.firstLapse = map[store.Token]hold{}, r.lastLapse
	}
	r.holds[c.token] = hold{c.cost, r.lastLapse}
	r.held += c.cost
	c.keep()
}

func (c *check) judge() store.Result {
	result := c.judgeCounter()
	if !c.Limit.LocksOut() {
		return result
	}
	exceeded := result.Verdict == store.Exceeded
	left, strikes := c.lockoutState()
	switch {
	case left > 0:
		if !exceeded {
			result.Wait = 0
		}
		result.Verdict = store.LockedOut
	case c.TooCostly() || c.store.standIn:
	case exceeded || result.Verdict == store.Busy && c.Limit.Algorithm == v1.Concurrency:
		result.Verdict, left = store.LockoutStarted, c.lockOut(strikes)
	}
	result.Locked = duration(left)
	result.Wait = max(result.Wait, result.Locked)
	return result
}

func (c *check) judgeCounter() store.Result {
	if c.cost > c.capacity {
		return store.Result{Verdict: store.Exceeded, Wait: store.Forever}
	}
	if c.cost == 0 {
		return store.Result{}
	}
	c.load()
	wait, delay, held := c.counter.wait(c, c.cost), 0.0, c.held()
	if c.Limit.MaxDelay > 0 {
		delay = c.counter.wait(c, c.capacity)
		wait = max(wait, delay-micro(c.Limit.MaxDelay))
	}
	switch {
	case wait > 0:
		return store.Result{Verdict: store.Exceeded, Wait: duration(wait)}
	case held > 0 && (c.cost+held > c.capacity || c.counter.wait(c, c.cost+held) > 0), delay > 0 && c.CannotWait:
		return store.Result{Verdict: store.Busy}
	default:
		return store.Result{Wait: duration(delay)}
	}
}

// conclude charges the check if the request was admitted, and tells what is left.
func (c *check) conclude(admitted bool, result *store.Result) {
	if c.record == nil {
		return
	}
	if admitted && c.Limit.Holds() {
		c.hold()
	} else if admitted {
		c.counter.charge(c, c.cost)
	}
	held := c.held()
	remaining := max(0, c.capacity-held-c.counter.used(c))
	if result.Remaining = int64(remaining); remaining+held < c.capacity {
		result.Reset = duration(c.counter.wait(c, remaining+held+1))
	}
}

func (c *check) settle(action store.Action) {
	c.load()
	if _, ok := c.record.holds[c.token]; !ok {
		return
	}
	if action == store.Renew {
		c.hold()
		return
	}
	if c.record.release(c.token); action == store.Confirm {
		c.counter.charge(c, c.cost)
	}
}
