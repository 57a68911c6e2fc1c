package memory

import (
	"math"

	"github.com/limiter-operator/limiter/internal/store"
)

// bucket is TokenBucket, LeakyBucket and GCRA, which admit the same requests. The level is
// what was used, less what has drained since a time. Both are whole numbers, so no
// rounding error builds up.
type bucket struct{}

func (bucket) timeToDrain(c *check, amount float64) float64 {
	return c.since + min(math.Ceil(amount*c.window/c.requests), micro(store.Forever))
}

func (b bucket) load(c *check) {
	c.state = state{since: c.now, rate: c.requests}
	old := c.record.saved
	elapsed := max(0, c.now-old.since)
	drained := math.Floor(elapsed * old.rate / c.window)
	if drained >= old.used {
		return
	}
	if old.rate == c.requests {
		windows := math.Floor(elapsed / c.window)
		c.since, c.used = old.since+windows*c.window, old.used-windows*old.rate
		return
	}
	// The rate was edited. The new one holds from now, even if this request is refused,
	// or the wait that it is told would not be true. The conversions keep the compiler
	// from fusing operations that Lua rounds one by one.
	fraction := max(0, float64(elapsed*old.rate)-float64(drained*c.window))
	c.since, c.used = c.now-math.Floor(fraction/c.requests), old.used-drained
	b.charge(c, 0)
}

func (bucket) used(c *check) float64 {
	return c.used - math.Floor(max(0, c.now-c.since)*c.requests/c.window)
}

func (b bucket) wait(c *check, amount float64) float64 {
	over := c.used + amount - c.capacity
	if over <= 0 {
		return 0
	}
	return max(0, b.timeToDrain(c, over)-c.now)
}

func (b bucket) charge(c *check, amount float64) {
	c.used += amount
	c.save(b.timeToDrain(c, c.used))
}
