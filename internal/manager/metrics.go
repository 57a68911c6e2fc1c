package manager

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/version"
)

var (
	injections = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "limiter_manager_injections_total", Help: "Pods that asked for a sidecar."}, []string{"result"})

	buildInfo = prometheus.NewDesc("limiter_build_info", "Always 1.", []string{"version"}, nil)
	sidecars  = prometheus.NewDesc("limiter_manager_sidecars", "Sidecars that this manager feeds.", nil, nil)
	storeUp   = prometheus.NewDesc("limiter_manager_store_up", "0 while this manager cannot use Redis.", nil, nil)
	evicts    = prometheus.NewDesc("limiter_manager_store_evicts", "1 if Redis's maxmemory-policy is not noeviction.", nil, nil)
	// Prometheus gives the label "namespace" to the manager's own.
	condition = prometheus.NewDesc("limiter_policy_condition", "1 if a policy's condition is true, and 0 if it is false. Only the leader tells.",
		[]string{"policy_namespace", "policy", "type", "reason"}, nil)
	lockouts = prometheus.NewDesc("limiter_policy_active_lockouts", "Lockouts in force. Only the leader tells.", []string{"policy_namespace", "policy"}, nil)
)

// exposeMetrics gives the call that takes them back.
func (p *parts) exposeMetrics() (remove func()) {
	c := collector{p}
	if metrics.Registry.Register(c) != nil {
		return func() {} // another manager in this process has them
	}
	return func() { metrics.Registry.Unregister(c) }
}

type collector struct{ *parts }

func (collector) Describe(to chan<- *prometheus.Desc) {
	injections.Describe(to)
	for _, d := range []*prometheus.Desc{buildInfo, sidecars, storeUp, evicts, condition, lockouts} {
		to <- d
	}
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		to <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	health := c.redis.Health()
	injections.Collect(to)
	gauge(buildInfo, 1, version.String())
	gauge(sidecars, c.feed.Sidecars())
	gauge(storeUp, oneIf[health.Problem == ""])
	gauge(evicts, oneIf[health.Eviction != ""])

	select {
	case <-c.Elected():
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var policies v1.RateLimitPolicyList
	_ = c.GetCache().List(ctx, &policies, client.UnsafeDisableDeepCopy) // without a cache there is nothing to tell
	for i := range policies.Items {
		p := &policies.Items[i]
		gauge(lockouts, int(p.Status.ActiveLockouts), p.Namespace, p.Name)
		for _, c := range p.Status.Conditions {
			if c.Status != metav1.ConditionUnknown {
				gauge(condition, oneIf[c.Status == metav1.ConditionTrue], p.Namespace, p.Name, c.Type, c.Reason)
			}
		}
	}
}
