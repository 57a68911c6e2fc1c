package memory

import (
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/limiter-operator/limiter/internal/store"
)

// A name is that of a counter or a lockout.
type name struct {
	limit, client store.Digest
	shadow        bool
}

// entryBytes is about what the table and a value without slices take for one entry.
const entryBytes = 384

type entry[V any] struct {
	value   V
	bytes   int
	expires float64
}

// A table holds values up to a bound on their size, and drops the one used longest ago first.
type table[V any] struct {
	entries     *simplelru.LRU[name, entry[V]]
	bytes, most int
	forgotten   int
}

func newTable[V any](bytes int) *table[V] {
	t := &table[V]{most: bytes}
	t.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ name, e entry[V]) { t.bytes -= e.bytes }) // fails only for a size below 1
	return t
}

// get gives the zero value for a name that the table lacks.
func (t *table[V]) get(n name) V {
	e, _ := t.entries.Get(n)
	return e.value
}

// put enters a value that takes extra bytes, and means nothing once it expires.
func (t *table[V]) put(n name, value V, extra int, expires, now float64) {
	old, _ := t.entries.Peek(n)
	t.bytes += entryBytes + extra - old.bytes
	t.entries.Add(n, entry[V]{value, entryBytes + extra, expires})
	for t.entries.Len() > 1 {
		_, oldest, _ := t.entries.GetOldest()
		if oldest.expires > now {
			if t.bytes <= t.most {
				return
			}
			t.forgotten++
		}
		t.entries.RemoveOldest()
	}
}
