// Package fleet keeps what sidecars have reported: each manager's own, and the leader's view of all.
package fleet

import (
	"context"
	"sync"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

// A Table holds the sidecars that are connected to this manager. The zero value is empty.
type Table struct {
	mu        sync.Mutex
	sidecars  map[string]wire.Sidecar
	followers map[*follower]struct{}
}

// A follower holds the latest state of each sidecar that it has not been told of, so a slow one costs no more than the table.
type follower struct {
	untold map[string]wire.Sidecar
	wake   chan struct{}
}

func (f *follower) note(s wire.Sidecar) {
	f.untold[s.UID] = s
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Set enters a sidecar, or removes one without a report.
func (t *Table) Set(s wire.Sidecar) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sidecars == nil {
		t.sidecars = map[string]wire.Sidecar{}
	}
	if t.sidecars[s.UID] = s; s.Report == nil {
		delete(t.sidecars, s.UID)
	}
	for f := range t.followers {
		f.note(s)
	}
}

// Follow tells of all sidecars and then of each change, until ctx ends or tell fails.
func (t *Table) Follow(ctx context.Context, tell func(*wire.Changes) error) error {
	f := &follower{untold: map[string]wire.Sidecar{}, wake: make(chan struct{}, 1)}
	t.mu.Lock()
	if t.followers == nil {
		t.followers = map[*follower]struct{}{}
	}
	t.followers[f] = struct{}{}
	for _, s := range t.sidecars {
		f.untold[s.UID] = s
	}
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.followers, f)
	}()

	for {
		var changes wire.Changes
		t.mu.Lock()
		for _, s := range f.untold {
			changes.Sidecars = append(changes.Sidecars, s)
		}
		f.untold = map[string]wire.Sidecar{}
		t.mu.Unlock()
		if err := tell(&changes); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.wake:
		}
	}
}
