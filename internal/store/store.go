// Package store is the vocabulary that the Redis store and the memory store share.
//
// Both work in whole microseconds and follow the same rules:
//
//   - A request is a list of checks. It is charged to all of them or to none.
//   - Shadow checks never stand in a request's way. They are charged only if every
//     check passes, so they show what enforcing them would do.
//   - A check that holds (a Concurrency slot, or a reservation that waits for the
//     application's answer) takes room on a lease, outside the counter. Confirming a
//     reservation charges the counter then; releasing it leaves no trace.
package store

import (
	"crypto/rand"
	"errors"
	"time"

	v1 "github.com/limiter-operator/limiter/api/v1"
)

// Lease is how long a hold outlives its last renewal. A slot that lapses is free
// again. A reservation that lapses is confirmed, since nobody saw its answer.
const Lease = 25 * time.Second

// Forever is the wait of a check that no retry can pass.
const Forever = 50 * 365 * 24 * time.Hour

// ErrNotSent marks a failure of which it is certain that the store did nothing.
// After any other, the call may have taken effect.
var ErrNotSent = errors.New("not sent")

// A Digest stands for a client, or anything else whose text must not be stored.
type Digest [16]byte

// A Token identifies one request, and owns what that request holds.
type Token [12]byte

// NewToken makes a token that no other request has.
func NewToken() Token {
	var t Token
	_, _ = rand.Read(t[:]) // documented never to fail
	return t
}

// A Limit is what all checks of one limit have in common.
type Limit struct {
	// ID stands for all that a counter belongs to, apart from its client.
	ID Digest
	// Rule and Name say where the limit stands in its policy.
	Rule, Name string

	Algorithm v1.Algorithm
	// Window is the longest day or month with Calendar, and zero for Concurrency.
	Window   time.Duration
	Calendar v1.Calendar

	Shadow bool
	// Reserves makes a request hold a reservation instead of charging at once.
	Reserves bool
	// MaxDelay, if positive, spaces requests evenly by delaying each for up to this long.
	MaxDelay time.Duration
	Lockout  LockoutTerms
}

// Holds reports whether an admitted request must be settled when it ends.
func (l *Limit) Holds() bool { return l.Reserves || l.Algorithm == v1.Concurrency }

// LocksOut reports whether the limit has a lockout.
func (l *Limit) LocksOut() bool { return l.Lockout.Duration > 0 }

// LockoutTerms say how long a limit's lockouts last. The zero value has none.
type LockoutTerms struct {
	Duration time.Duration
	// Max equals Duration, and ForgetAfter is zero, unless lockouts escalate.
	Max, ForgetAfter time.Duration
}

// A Check asks one limit about one client.
type Check struct {
	Limit *Limit
	// Client names the counter, and Subject the lockout. They differ where one client
	// has a counter for each endpoint, and is locked out of all of them.
	Client, Subject Digest
	// Label is how a lockout shows its subject. It holds nothing secret.
	Label string
	// Requests is the allowance for a window, and Capacity the most that can be used at
	// once: a bucket's burst, otherwise Requests. Both are 0 or both are positive.
	Requests, Capacity int64
	// Cost is what the request uses. With 0, the check asks only about a lockout.
	Cost int64
	// CannotWait makes a limit that would delay the request answer Busy instead.
	CannotWait bool
}

// TooCostly reports whether the request asks for more than the limit can ever hold.
// That starts no lockout, unless the limit allows no request at all.
func (c *Check) TooCostly() bool { return c.Capacity > 0 && c.Cost > c.Capacity }

// A Verdict is one limit's view of a request.
type Verdict uint8

// The verdicts. The numbers are those of the Lua script.
const (
	// Allowed: this limit has room.
	Allowed Verdict = iota
	// Exceeded: the counter has none.
	Exceeded
	// Busy: holds take up the room, and may give it back at any moment; or the
	// request cannot wait for its turn.
	Busy
	// LockedOut: an earlier request locked the client out.
	LockedOut
	// LockoutStarted: this request did.
	LockoutStarted
)

// A Result answers one check.
type Result struct {
	Verdict Verdict
	// Remaining is the room that is left after this request.
	Remaining int64
	// Reset is the time until Remaining grows, or 0 if that is not known or it cannot.
	Reset time.Duration
	// Wait is, for a refusal, the time until the same check can pass, as far as the
	// counter and the lockout tell. For an allowed check it is the delay.
	Wait time.Duration
	// Locked is the time until the client's lockout ends.
	Locked time.Duration
}

// Admitted reports whether no enforced limit refused, and whether no limit at all did.
// The first says that the enforced checks were charged, the second that the shadow ones were.
func Admitted(checks []Check, results []Result) (enforced, shadow bool) {
	shadow = true
	for i := range checks {
		if results[i].Verdict != Allowed {
			if !checks[i].Limit.Shadow {
				return false, false
			}
			shadow = false
		}
	}
	return true, shadow
}

// An Action is what to do with a hold.
type Action uint8

// The actions. The numbers are those of the Lua script.
const (
	// Release gives the room back.
	Release Action = iota
	// Confirm turns a reservation into a charge.
	Confirm
	// Renew starts the lease again.
	Renew
)

// A Settlement acts on the hold that a request took for one check. If the hold is
// gone it does nothing, so it is safe to repeat.
type Settlement struct {
	Check  Check
	Token  Token
	Action Action
}

// A Lockout is one client that is locked out.
type Lockout struct {
	ID          string
	Rule, Limit string
	// Client is the Label of the check that started it.
	Client       string
	Strikes      int
	Since, Until time.Time
	Shadow       bool
}

// Lockouts are those in force for some limits.
type Lockouts struct {
	Active int
	// Newest lists as many as were asked for, newest first.
	Newest []Lockout
	// NextEnd is the time until the first of all ends, or 0 if none is active.
	NextEnd time.Duration
}
