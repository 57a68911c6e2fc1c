package memory

import (
	"time"

	v1 "github.com/limiter-operator/limiter/api/v1"
)

// fixedWindow is a count, and the end of its window.
type fixedWindow struct{}

func (fixedWindow) load(c *check) {
	if c.state = c.record.saved; c.now < c.ends {
		return
	}
	c.state = state{ends: c.now + c.window}
	if c.Limit.Calendar == "" {
		return
	}
	year, month, day := time.UnixMicro(int64(c.now)).UTC().Date()
	if c.Limit.Calendar == v1.CalendarMonth {
		month, day = month+1, 0
	}
	c.ends = float64(time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC).UnixMicro())
}

func (fixedWindow) used(c *check) float64 { return c.used }

func (fixedWindow) wait(c *check, amount float64) float64 {
	if c.used+amount <= c.capacity {
		return 0
	}
	return c.ends - c.now
}

func (fixedWindow) charge(c *check, amount float64) {
	c.used += amount
	c.save(c.ends)
}
