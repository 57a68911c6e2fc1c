package redis

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limiter-operator/limiter/internal/store"
)

// idLength is that of a lockout's id, with which its index entry begins.
const idLength = 16

// wellFormed guards the manager, which serves all namespaces, against an index entry
// that one namespace's Redis user wrote by hand.
func wellFormed(entry string) bool { return len(entry) >= idLength+digestLength }

// Lockouts counts the lockouts in force for some limits, and lists the newest.
func (c *Client) Lockouts(ctx context.Context, namespace string, limits []*store.Limit, newest int) (store.Lockouts, error) {
	var found store.Lockouts
	if len(limits) == 0 {
		return found, nil
	}
	space := keyspaceOf(namespace)
	var keys [][]byte
	for _, l := range limits {
		keys = append(keys, space.indexKeys(l)...)
	}
	var reply []string
	for len(reply) == 0 {
		var err error
		if reply, err = c.run(ctx, lockoutsScript, keys, [][]byte{[]byte(strconv.Itoa(max(newest, 1)))}); err != nil {
			return found, err
		}
	}

	type listed struct {
		limit *store.Limit
		since int64
		entry string
	}
	var all []listed
	for _, l := range limits {
		active, nextEnd, entries := number(reply[0], 0), microseconds(number(reply[0], 1)), number(reply[0], 2)
		found.Active += int(active)
		if active > 0 && (found.NextEnd == 0 || nextEnd < found.NextEnd) {
			found.NextEnd = nextEnd
		}
		for _, row := range reply[1 : 1+entries] {
			if wellFormed(row[8:]) {
				all = append(all, listed{l, number(row, 0), row[8:]})
			}
		}
		reply = reply[1+entries:]
	}
	slices.SortFunc(all, func(a, b listed) int { return cmp.Or(cmp.Compare(b.since, a.since), strings.Compare(b.entry, a.entry)) })
	if all = all[:min(len(all), newest)]; len(all) == 0 {
		return found, nil
	}

	names := make([]string, len(all))
	for i, e := range all {
		record, _ := space.entryKeys(e.limit, e.entry)
		names[i] = string(record)
	}
	records, err := c.redis.MGet(ctx, names...).Result()
	if err != nil {
		return store.Lockouts{}, err
	}
	for i, e := range all {
		// It may have ended since the script ran, or been followed by another.
		record, _ := records[i].(string)
		if lockout, ok := decodeLockout(e.limit, record); ok && strings.HasPrefix(e.entry, lockout.ID) {
			found.Newest = append(found.Newest, lockout)
		}
	}
	return found, nil
}

// decodeLockout reads the record that lockout.lua writes.
func decodeLockout(l *store.Limit, record string) (store.Lockout, bool) {
	const strikesAt, idAt = 3 * 8, 3*8 + 4
	if len(record) < idAt+idLength {
		return store.Lockout{}, false
	}
	return store.Lockout{
		ID:      record[idAt : idAt+idLength],
		Rule:    l.Rule,
		Limit:   l.Name,
		Client:  record[idAt+idLength:],
		Strikes: int(binary.LittleEndian.Uint32([]byte(record[strikesAt:idAt]))),
		Since:   time.UnixMicro(number(record, 0)).UTC(),
		Until:   time.UnixMicro(number(record, 1)).UTC(),
		Shadow:  l.Shadow,
	}, true
}

// Unlock lifts the lockouts with these ids, with their strikes and counters, and
// returns those that it found.
func (c *Client) Unlock(ctx context.Context, namespace string, limits []*store.Limit, ids []string) ([]store.Lockout, error) {
	wanted := make(map[string]bool, len(ids))
	for _, id := range ids {
		wanted[id] = true
	}
	var lifted []store.Lockout
	err := c.unlock(ctx, keyspaceOf(namespace), limits,
		func(id string) bool { return wanted[id] },
		func(l store.Lockout) { lifted = append(lifted, l) })
	return lifted, err
}

// UnlockAll lifts all lockouts of some limits, and counts them.
func (c *Client) UnlockAll(ctx context.Context, namespace string, limits []*store.Limit) (int, error) {
	n := 0
	err := c.unlock(ctx, keyspaceOf(namespace), limits, func(string) bool { return true }, func(store.Lockout) { n++ })
	return n, err
}

func (c *Client) unlock(ctx context.Context, space keyspace, limits []*store.Limit, wanted func(id string) bool, lifted func(store.Lockout)) error {
	for _, l := range limits {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			keys := space.indexKeys(l)
			page, next, err := c.redis.ZScan(ctx, string(keys[0]), cursor, "", 1000).Result()
			if err != nil {
				return err
			}
			cursor = next
			var entries [][]byte
			for pair := range slices.Chunk(page, 2) {
				entry := pair[0]
				if wellFormed(entry) && wanted(entry[:idLength]) {
					record, counter := space.entryKeys(l, entry)
					keys, entries = append(keys, record, counter), append(entries, []byte(entry))
				}
			}
			if len(entries) == 0 {
				continue
			}
			records, err := c.run(ctx, unlockScript, keys, entries)
			if err != nil {
				return err
			}
			for _, record := range records {
				if lockout, ok := decodeLockout(l, record); ok {
					lifted(lockout)
				}
			}
		}
	}
	return nil
}
