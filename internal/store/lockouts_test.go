package store_test

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
	"github.com/limiter-operator/limiter/internal/testbed/redistest"
)

func TestRedisListsAndLiftsLockouts(t *testing.T) {
	c, server := newClock(), redistest.Start(t)
	admin, s := openRedis(t, server, c)
	b := &bench{t, c, s}
	l := b.limit(v1.FixedWindow, 1, time.Hour).lockout(time.Hour, 4*time.Hour, time.Hour)
	limits := []*store.Limit{l.Limit}
	list := func() store.Lockouts {
		t.Helper()
		found, err := admin.Lockouts(t.Context(), "shop", limits, 2)
		if err != nil {
			t.Fatal(err)
		}
		return found
	}
	for i := range 5 {
		b.advance(time.Second)
		l.Client, l.Label = randomDigest(), fmt.Sprint("client ", i)
		l.Subject = l.Client
		l.allows(1)
		l.answers(store.LockoutStarted, time.Hour)
	}

	found := list()
	if found.Active != 5 || len(found.Newest) != 2 || found.NextEnd != time.Hour-4*time.Second {
		t.Fatalf("got %+v", found)
	}
	newest := found.Newest[0]
	if newest.Client != "client 4" || newest.Strikes != 1 || !newest.Since.Equal(b.now()) || !newest.Until.Equal(b.now().Add(time.Hour)) {
		t.Errorf("the newest is %+v", newest)
	}

	if lifted, err := admin.Unlock(t.Context(), "shop", limits, []string{newest.ID, "unknown"}); err != nil || len(lifted) != 1 {
		t.Fatalf("lifted %+v, %v", lifted, err)
	}
	l.allows(1)                                // the counter is gone
	l.answers(store.LockoutStarted, time.Hour) // and so is the strike
	server.RequireEveryKeyExpires()

	b.advance(time.Hour - 3*time.Second)
	if found := list(); found.Active != 3 {
		t.Errorf("after two have ended, got %+v", found)
	}
	if n, err := admin.UnlockAll(t.Context(), "shop", limits); err != nil || n != 3 || list().Active != 0 {
		t.Errorf("lifted %d, %v; left %+v", n, err, list())
	}
}
