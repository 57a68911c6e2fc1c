package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

// lookEvery is how often the leader looks for managers that have come or gone.
const lookEvery = 250 * time.Millisecond

// A View is the leader's picture of the sidecars of all managers.
type View struct {
	Own *Table
	// Peers gives the addresses of the other managers.
	Peers func(context.Context) ([]string, error)
	// CA and Token are what managers know each other by.
	CA    []byte
	Token string
	// Grace is the time that a sidecar has to reach another manager when it loses its own.
	// Until then its last report stands, for it goes on enforcing what it has.
	Grace time.Duration
	// Changed is told the pod of each sidecar whose report has changed or lapsed.
	Changed func(namespace, pod string)
	Log     *slog.Logger

	mu      sync.Mutex
	started time.Time
	// sidecars holds what each manager has said of a pod. One may go on believing in a sidecar that has moved to another.
	sidecars map[string][]*seen
}

type seen struct {
	wire.Sidecar
	// source is the manager that it is connected to, and lost when it ceased to be.
	source string
	lost   time.Time
}

// Report gives the last report of a pod's sidecar, or nil. It must not be changed.
func (v *View) Report(podUID string) *wire.Report {
	v.mu.Lock()
	defer v.mu.Unlock()
	var report *wire.Report
	for _, s := range slices.Backward(v.sidecars[podUID]) {
		if s.lost.IsZero() {
			return s.Report
		}
		report = cmp.Or(report, s.Report)
	}
	return report
}

// Unsettled gives the time for which a new leader cannot yet tell a sidecar that is
// missing from one that is on its way over from the old leader.
func (v *View) Unsettled() time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.started.IsZero() {
		return v.Grace
	}
	return max(0, v.Grace-time.Since(v.started))
}

// Start follows all managers until ctx ends.
func (v *View) Start(ctx context.Context) error {
	v.mu.Lock()
	v.started, v.sidecars = time.Now(), map[string][]*seen{}
	v.mu.Unlock()
	var followers sync.WaitGroup
	defer followers.Wait()
	followers.Go(func() {
		_ = v.Own.Follow(ctx, func(c *wire.Changes) error { // it ends with ctx
			v.merge("", c)
			return nil
		})
	})

	followed := map[string]context.CancelFunc{}
	for tick := time.Tick(lookEvery); ; {
		if peers, err := v.Peers(ctx); err == nil {
			next := map[string]context.CancelFunc{}
			for _, address := range peers {
				if next[address] = followed[address]; next[address] == nil {
					ctx, stop := context.WithCancel(ctx)
					next[address] = stop
					followers.Go(func() { v.follow(ctx, address) })
				}
			}
			for address, stop := range followed {
				if next[address] == nil {
					stop()
				}
			}
			followed = next
		}
		v.dropLapsed()
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

func (v *View) follow(ctx context.Context, address string) {
	conn, err := wire.Dial(address, v.CA)
	if err != nil {
		v.Log.Error("cannot follow another manager", "address", address, "error", err)
		return
	}
	defer conn.Close()
	for failures := 1; ctx.Err() == nil; failures++ {
		stream, err := wire.Sidecars(ctx, conn, v.Token)
		for err == nil {
			var changes *wire.Changes
			if changes, err = stream.Recv(); err == nil {
				v.merge(address, changes)
				failures = 0
			}
		}
		v.lose(address)
		// A manager that is starting or stopping fails for a moment.
		if failures == 40 {
			v.Log.Warn("cannot hear of another manager's sidecars", "address", address, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(lookEvery):
		}
	}
}

func (v *View) merge(source string, changes *wire.Changes) {
	for _, s := range changes.Sidecars {
		v.mu.Lock()
		if s.Report == nil {
			markLost(v.sidecars[s.UID], source)
		} else {
			others := slices.DeleteFunc(v.sidecars[s.UID], func(old *seen) bool { return old.source == source })
			v.sidecars[s.UID] = append(others, &seen{Sidecar: s, source: source})
		}
		v.mu.Unlock()
		v.Changed(s.Namespace, s.Pod)
	}
}

func markLost(all []*seen, source string) {
	for _, s := range all {
		if s.source == source && s.lost.IsZero() {
			s.lost = time.Now()
		}
	}
}

func (v *View) lose(source string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, all := range v.sidecars {
		markLost(all, source)
	}
}

func (v *View) dropLapsed() {
	var lapsed []*seen
	v.mu.Lock()
	for uid, all := range v.sidecars {
		v.sidecars[uid] = slices.DeleteFunc(all, func(s *seen) bool {
			gone := !s.lost.IsZero() && time.Since(s.lost) > v.Grace
			if gone {
				lapsed = append(lapsed, s)
			}
			return gone
		})
		if len(v.sidecars[uid]) == 0 {
			delete(v.sidecars, uid)
		}
	}
	v.mu.Unlock()
	for _, s := range lapsed {
		v.Changed(s.Namespace, s.Pod)
	}
}
