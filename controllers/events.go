package controllers

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/limiter-operator/limiter/api/v1"
)

// tell records an Event, unless one with this reason was recorded too recently.
func (r *Reconciler) tell(policy *v1.RateLimitPolicy, m *memory, every time.Duration, kind, reason, message string) {
	if time.Since(m.told[reason]) >= every {
		m.told[reason] = time.Now()
		r.Events.Event(policy, kind, reason, message)
	}
}

// announce records the Events for a status, which has just replaced the old one or equals it.
func (r *Reconciler) announce(policy *v1.RateLimitPolicy, old *v1.RateLimitPolicyStatus, f *facts, m *memory) {
	status := &policy.Status
	if len(status.Lockouts) > 0 && !slices.ContainsFunc(old.Lockouts, func(l v1.Lockout) bool { return l.ID == status.Lockouts[0].ID }) {
		l, verb := status.Lockouts[0], "is"
		if l.Shadow {
			verb = "would be"
		}
		r.tell(policy, m, 30*time.Second, corev1.EventTypeNormal, "LockedOut", fmt.Sprintf("%s %s locked out by limit %s until %s (id %s); %d active",
			l.Client, verb, l.Limit, l.Until.UTC().Format(time.RFC3339), l.ID, status.ActiveLockouts))
	}

	wasDown := meta.IsStatusConditionFalse(old.Conditions, v1.ConditionStoreAvailable)
	if !wasDown && meta.IsStatusConditionFalse(status.Conditions, v1.ConditionStoreAvailable) {
		r.tell(policy, m, 10*time.Second, corev1.EventTypeWarning, "StoreUnavailable", meta.FindStatusCondition(status.Conditions, v1.ConditionStoreAvailable).Message)
	} else if wasDown && meta.IsStatusConditionTrue(status.Conditions, v1.ConditionStoreAvailable) {
		r.tell(policy, m, 10*time.Second, corev1.EventTypeNormal, "StoreAvailable", "The sidecars reach Redis again")
	}

	// These stay true until someone acts, so each is told once to a generation.
	if peer := f.survey().untrustedProxy; peer != "" && m.told["UntrustedProxy"].Before(m.met) {
		r.tell(policy, m, 0, corev1.EventTypeWarning, "UntrustedProxy", fmt.Sprintf(
			"%s forwards for many clients, which all count as one. If it is your ingress, add its network to spec.clientIP.trustedProxies, or to the chart's clientIP.trustedProxies", peer))
	}
	if f.redis.Eviction != "" && m.told["StoreEvicts"].Before(m.met) {
		r.tell(policy, m, 0, corev1.EventTypeWarning, "StoreEvicts", "Redis may evict keys. "+evictionWarning(f.redis.Eviction))
	}
}
