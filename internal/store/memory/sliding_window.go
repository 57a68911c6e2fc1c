package memory

import "slices"

// slidingWindow is a log with the time of each unit used, oldest first.
type slidingWindow struct{}

func (slidingWindow) load(c *check) {
	ended, _ := slices.BinarySearch(c.record.log, c.now-c.window+1)
	c.record.log = c.record.log[ended:]
}

func (slidingWindow) used(c *check) float64 { return float64(len(c.record.log)) }

func (w slidingWindow) wait(c *check, amount float64) float64 {
	over := int(w.used(c) + amount - c.capacity)
	if over <= 0 {
		return 0
	}
	return max(1, c.record.log[over-1]+c.window-c.now)
}

func (slidingWindow) charge(c *check, amount float64) {
	for range int(amount) {
		c.record.log = append(c.record.log, c.now)
	}
	c.save(c.now + c.window)
}
