package redis

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
)

// Operations and their replies are packed, since Lua reads all of a check's numbers
// in one call that way. decide.lua is the other end of this file.

const (
	opDecide = 1 + iota
	opSettle
)

const (
	flagShadow = 1 << iota
	flagHolds
	flagReserves
	flagPaces
	flagCannotWait
	flagLocksOut
)

// An operation is one request's part of a batch.
type operation struct {
	space keyspace
	arg   []byte
	// keys point into names, to spare an allocation for each.
	keys  [][]byte
	names []byte
}

func (op *operation) reset(space keyspace, kind byte) {
	op.space, op.keys, op.names = space, op.keys[:0], op.names[:0]
	op.arg = append(op.arg[:0], kind, 0, 0, 0, 0)
}

// addKey takes op.names with one more key at its end.
func (op *operation) addKey(names []byte) {
	op.keys, op.names = append(op.keys, names[len(op.names):]), names
	binary.LittleEndian.PutUint32(op.arg[1:], uint32(len(op.keys)))
}

func (op *operation) addCheck(c *store.Check, token store.Token) {
	l := c.Limit
	flags := flag(l.Shadow, flagShadow) | flag(l.Holds(), flagHolds) | flag(l.Reserves, flagReserves) |
		flag(l.MaxDelay > 0, flagPaces) | flag(c.CannotWait, flagCannotWait) | flag(l.LocksOut(), flagLocksOut)
	calendar := flag(l.Calendar == v1.CalendarDay, 1) | flag(l.Calendar == v1.CalendarMonth, 2)
	op.arg = append(op.arg, algorithmNumber(l.Algorithm), calendar, flags)
	op.arg = appendNumbers(op.arg, l.Window.Microseconds(), c.Requests, c.Capacity, c.Cost)
	op.addKey(op.space.appendClientKey(op.names, kindCounter, l, c.Client))

	if l.Holds() || l.LocksOut() {
		op.arg = append(op.arg, token[:]...)
	}
	if l.Holds() {
		op.addKey(op.space.appendClientKey(op.names, kindHolds, l, c.Client))
	}
	if l.MaxDelay > 0 {
		op.arg = appendNumbers(op.arg, l.MaxDelay.Microseconds())
	}
	if l.LocksOut() {
		terms := l.Lockout
		op.arg = appendNumbers(op.arg, terms.Duration.Microseconds(), terms.Max.Microseconds(), terms.ForgetAfter.Microseconds())
		op.arg = append(binary.LittleEndian.AppendUint16(op.arg, uint16(len(c.Label))), c.Label...)
		op.addKey(op.space.appendClientKey(op.names, kindLockout, l, c.Subject))
		op.addKey(op.space.appendLimitKey(op.names, kindByEnd, l))
		op.addKey(op.space.appendLimitKey(op.names, kindByStart, l))
	}
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

// number reads the i-th of the doubles at the start of s.
func number(s string, i int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(s[8*i : 8*i+8]))))
}

func microseconds(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

func decodeResults(reply string, results []store.Result) error {
	const size = 1 + 4*8
	if len(reply) != size*len(results) {
		return fmt.Errorf("the script gave %d bytes for %d checks", len(reply), len(results))
	}
	for i := range results {
		verdict, numbers := reply[i*size], reply[i*size+1:]
		results[i] = store.Result{
			Verdict:   store.Verdict(verdict),
			Remaining: number(numbers, 0),
			Reset:     microseconds(number(numbers, 1)),
			Wait:      microseconds(number(numbers, 2)),
			Locked:    microseconds(number(numbers, 3)),
		}
	}
	return nil
}
