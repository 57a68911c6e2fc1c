package memory

import (
	"math"

	"github.com/limiter-operator/limiter/internal/store"
)

type lockout struct {
	ends, forgotten float64
	strikes         int
}

func lockoutName(c *store.Check) name { return name{c.Limit.ID, c.Subject, c.Limit.Shadow} }

// lockoutState gives the time left of the client's lockout, and the strikes against it.
func (c *check) lockoutState() (left float64, strikes int) {
	l := c.store.lockouts.get(lockoutName(c.Check))
	if l == nil || c.now >= l.forgotten {
		return 0, 0
	}
	return max(0, l.ends-c.now), l.strikes
}

// lockOut starts a lockout, and gives its length.
func (c *check) lockOut(strikes int) float64 {
	terms := c.Limit.Lockout
	length := min(math.Ldexp(micro(terms.Duration), min(strikes, 64)), micro(terms.Max))
	l := &lockout{ends: c.now + length, forgotten: c.now + length + micro(terms.ForgetAfter), strikes: strikes + 1}
	c.store.lockouts.put(lockoutName(c.Check), l, 0, l.forgotten, c.now)
	return length
}

// Learn tells a stand-in what another store said of a client's lockout: that it lasts
// for result.Locked, or that there is none.
func (s *Store) Learn(c *store.Check, result *store.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if result.Locked == 0 {
		s.lockouts.entries.Remove(lockoutName(c))
		return
	}
	now := s.now()
	ends := now + micro(result.Locked)
	s.lockouts.put(lockoutName(c), &lockout{ends: ends, forgotten: ends}, 0, ends, now)
}
