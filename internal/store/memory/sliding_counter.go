package memory

import "math"

// slidingCounter is the counts of this window and the one before, which weighs less as
// this one goes on. Windows follow each other from the client's first request.
type slidingCounter struct{}

func (slidingCounter) load(c *check) {
	switch old := c.record.saved; {
	case old.used == 0 || c.now >= old.since+2*c.window:
		c.state = state{since: c.now}
	case c.now >= old.since+c.window:
		c.state = state{since: old.since + c.window, before: old.used}
	default:
		c.state = old
	}
}

func (slidingCounter) used(c *check) float64 {
	return c.used + math.Ceil(c.before*min(c.window, c.since+c.window-c.now)/c.window)
}

func (slidingCounter) wait(c *check, amount float64) float64 {
	room, fading, ends := c.capacity-amount-c.used, c.before, c.since+c.window
	if room < 0 {
		room, fading, ends = c.capacity-amount, c.used, ends+c.window
	} else if fading <= room {
		return 0
	}
	return max(0, ends-math.Floor(room*c.window/fading)-c.now)
}

func (slidingCounter) charge(c *check, amount float64) {
	c.used += amount
	c.save(c.since + 2*c.window)
}
