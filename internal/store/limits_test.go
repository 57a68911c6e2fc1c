package store_test

import (
	"testing"
	"time"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
)

func TestEachAlgorithmAdmitsItsLimitAndNamesTheWait(t *testing.T) {
	waits := map[v1.Algorithm]time.Duration{
		v1.SlidingWindow: 12 * time.Second, v1.FixedWindow: 12 * time.Second, v1.SlidingWindowCounter: 16 * time.Second,
		v1.TokenBucket: 4 * time.Second, v1.LeakyBucket: 4 * time.Second, v1.GCRA: 4 * time.Second,
	}
	inBothStores(t, func(b *bench) {
		for algorithm, wait := range waits {
			l := b.limit(algorithm, 3, 12*time.Second)
			l.allows(3)
			l.answers(store.Exceeded, wait)
			b.advance(wait - time.Microsecond)
			l.answers(store.Exceeded, time.Microsecond)
			b.advance(time.Microsecond)
			l.allows(1)
		}
	})
}

func TestBurstAcrossAWindowsEdge(t *testing.T) {
	inBothStores(t, func(b *bench) {
		fixed, sliding := b.limit(v1.FixedWindow, 10, time.Minute), b.limit(v1.SlidingWindow, 10, time.Minute)
		fixed.allows(1)
		sliding.allows(1)
		b.advance(59 * time.Second)
		fixed.allows(9)
		sliding.allows(9)
		b.advance(2 * time.Second)
		fixed.allows(10)
		sliding.allows(1)
		sliding.answers(store.Exceeded, 58*time.Second)
	})
}

func TestRefusedRequestUsesUpNothing(t *testing.T) {
	inBothStores(t, func(b *bench) {
		tight := b.limit(v1.FixedWindow, 1, time.Hour)
		tight.allows(1)
		for _, algorithm := range append(rateAlgorithms, v1.Concurrency) {
			wide := b.limit(algorithm, 2, time.Hour)
			for range 5 {
				b.ask(wide.Check, tight.Check)
			}
			wide.allows(2)
		}
	})
}

func TestShadowNeitherRefusesNorSparesEnforcedLimits(t *testing.T) {
	inBothStores(t, func(b *bench) {
		shadow := b.limit(v1.SlidingWindow, 1, time.Minute).lockout(time.Hour, time.Hour, 0)
		shadow.Limit.Shadow = true
		enforced := b.limit(v1.SlidingWindow, 3, time.Minute)
		for range 3 {
			b.ask(shadow.Check, enforced.Check)
		}
		enforced.answers(store.Exceeded, time.Minute)
		shadow.answers(store.LockedOut, time.Hour)

		b.advance(time.Minute)
		shadow.Limit.Shadow = false
		shadow.allows(1)
	})
}

func TestEditingRequestsKeepsWhatWasUsed(t *testing.T) {
	inBothStores(t, func(b *bench) {
		for _, algorithm := range rateAlgorithms {
			l := b.limit(algorithm, 3, time.Hour)
			l.allows(3)
			l.Requests, l.Capacity = 5, 5
			l.allows(2)
			if _, results := b.ask(l.Check); results[0].Verdict != store.Exceeded {
				b.Errorf("%s: the sixth got %+v", algorithm, results[0])
			}
		}
	})
}

func TestCalendarWindowsEndAtMidnightUTC(t *testing.T) {
	inBothStores(t, func(b *bench) {
		// 2100 is no leap year, and 2104 is one.
		for day := time.Date(2100, time.January, 15, 23, 0, 0, 0, time.UTC); day.Year() < 2105; day = day.AddDate(0, 0, 13) {
			b.set(day)
			daily, monthly := b.limit(v1.FixedWindow, 1, 24*time.Hour), b.limit(v1.FixedWindow, 1, 31*24*time.Hour)
			daily.Limit.Calendar, monthly.Limit.Calendar = v1.CalendarDay, v1.CalendarMonth
			daily.allows(1)
			daily.answers(store.Exceeded, time.Hour)
			monthly.allows(1)
			monthly.answers(store.Exceeded, time.Date(day.Year(), day.Month()+1, 1, 0, 0, 0, 0, time.UTC).Sub(day))
		}
	})
}

func TestLargestCostAndLog(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.SlidingWindow, 10000, time.Minute).lockout(time.Second, time.Second, 0)
		l.Cost = 10001
		l.answers(store.Exceeded, store.Forever)
		l.Cost = 10000
		l.allows(1)
		b.advance(time.Minute)
		l.allows(1)
	})
}

func TestPacingSpacesRequestsEvenly(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.LeakyBucket, 10, time.Second)
		l.Limit.MaxDelay = 250 * time.Millisecond
		l.answers(store.Allowed, 0)
		l.answers(store.Allowed, 100*time.Millisecond)
		l.CannotWait = true
		l.answers(store.Busy, 0)
		l.CannotWait = false
		l.answers(store.Allowed, 200*time.Millisecond)
		l.answers(store.Exceeded, 50*time.Millisecond)
	})
}

func TestLockoutOutlastsTheWindowAndIsNotExtended(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.SlidingWindow, 3, 10*time.Second).lockout(time.Minute, time.Minute, 0)
		l.allows(3)
		l.answers(store.LockoutStarted, time.Minute)
		b.advance(45 * time.Second)
		l.answers(store.LockedOut, 15*time.Second)
		b.advance(15 * time.Second)
		l.allows(3)
	})
}

func TestShortLockoutDoesNotLoosenItsLimit(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.FixedWindow, 1, time.Hour).lockout(time.Minute, time.Minute, 0)
		l.allows(1)
		l.answers(store.LockoutStarted, time.Hour)
		b.advance(time.Minute)
		l.answers(store.LockoutStarted, 59*time.Minute)
	})
}

func TestLockoutsDoubleUntilForgotten(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.FixedWindow, 1, time.Second).lockout(time.Minute, 3*time.Minute, time.Hour)
		for _, length := range []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute, 3 * time.Minute} {
			l.allows(1)
			l.answers(store.LockoutStarted, length)
			b.advance(length)
		}
		b.advance(time.Hour)
		l.allows(1)
		l.answers(store.LockoutStarted, time.Minute)
	})
}

func TestZeroRequestsLocksOutAtOnce(t *testing.T) {
	inBothStores(t, func(b *bench) {
		trap := b.limit(v1.SlidingWindow, 0, time.Minute).lockout(time.Hour, time.Hour, 0)
		elsewhere := &client{b, trap.Check}
		elsewhere.Cost = 0
		elsewhere.allows(1)
		trap.answers(store.LockoutStarted, store.Forever)
		elsewhere.answers(store.LockedOut, time.Hour)
	})
}

func TestReservationsCountOnlyWhenConfirmed(t *testing.T) {
	inBothStores(t, func(b *bench) {
		for _, algorithm := range rateAlgorithms {
			l := b.limit(algorithm, 2, time.Minute).lockout(time.Hour, time.Hour, 0)
			l.Limit.Reserves = true
			first, second := l.allows(1), l.allows(1)
			l.answers(store.Busy, 0)
			l.settle(first, store.Confirm)
			l.settle(first, store.Confirm)
			l.settle(second, store.Release)
			l.settle(second, store.Confirm)
			l.settle(l.allows(1), store.Confirm)
			l.answers(store.LockoutStarted, time.Hour)
		}
	})
}

func TestReservationThatNobodySettlesCounts(t *testing.T) {
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.SlidingWindow, 1, time.Hour)
		l.Limit.Reserves = true
		l.allows(1)
		b.advance(store.Lease)
		l.answers(store.Exceeded, time.Hour)
	})
}

func TestSlotsReturnUnlessRenewed(t *testing.T) {
	if store.Lease > 30*time.Second {
		t.Fatalf("a dead pod's slots stay taken for %v", store.Lease)
	}
	inBothStores(t, func(b *bench) {
		l := b.limit(v1.Concurrency, 2, 0)
		dead, live := l.allows(1), l.allows(1)
		b.advance(store.Lease - time.Second)
		l.settle(live, store.Renew)
		l.answers(store.Busy, 0)
		b.advance(time.Second)
		l.settle(dead, store.Renew)
		l.allows(1)
		l.answers(store.Busy, 0)
		l.settle(live, store.Release)
		l.allows(1)
	})
}
