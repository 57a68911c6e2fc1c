package redis

import (
	"encoding/base64"

	"github.com/limiter-operator/limiter/internal/store"
)

// A keyspace is the prefix of one namespace's keys. It holds the format's version,
// and the namespace as hash tag, so that one script reaches all keys of a request
// on any topology. docs/redis.md describes the keys.
type keyspace string

func keyspaceOf(namespace string) keyspace { return keyspace("rl1:{" + namespace + "}:") }

// The kinds of a limit's keys. Those of shadow lockouts are in capitals.
const (
	kindCounter = 'c'
	kindHolds   = 'h'
	kindLockout = 'l'
	kindByEnd   = 'e'
	kindByStart = 's'
)

// The kinds of idempotency keys.
const (
	kindClaim  = 'i'
	kindBudget = 'b'
)

// digestLength is that of a digest in a key's name. The scripts rely on it.
const digestLength = 22

var digestText = base64.RawURLEncoding

func (k keyspace) appendLimitKey(b []byte, kind byte, l *store.Limit) []byte {
	if l.Shadow && kind != kindCounter && kind != kindHolds {
		kind -= 'a' - 'A'
	}
	// Limits are few and not chosen by clients, so 72 bits tell them apart.
	return digestText.AppendEncode(append(append(b, k...), kind, ':'), l.ID[:9])
}

func (k keyspace) appendClientKey(b []byte, kind byte, l *store.Limit, client store.Digest) []byte {
	return digestText.AppendEncode(append(k.appendLimitKey(b, kind, l), ':'), client[:])
}

// entryKeys are the keys of the record and the counter that an entry of a lockout index names.
func (k keyspace) entryKeys(l *store.Limit, entry string) (record, counter []byte) {
	record = append(append(k.appendLimitKey(nil, kindLockout, l), ':'), entry[idLength:][:digestLength]...)
	counter = append(append(k.appendLimitKey(nil, kindCounter, l), ':'), entry[len(entry)-digestLength:]...)
	return record, counter
}

func (k keyspace) indexKeys(l *store.Limit) [][]byte {
	return [][]byte{k.appendLimitKey(nil, kindByEnd, l), k.appendLimitKey(nil, kindByStart, l)}
}

func (k keyspace) digestKey(kind byte, d store.Digest) []byte {
	return digestText.AppendEncode(append([]byte(k), kind, ':'), d[:])
}
