package manager_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/feed/wire"
	"github.com/limiter-operator/limiter/internal/manager"
	"github.com/limiter-operator/limiter/internal/testbed"
	"github.com/limiter-operator/limiter/internal/testbed/controlplane"
)

// A listener is a feed client's sidecar that confirms what it gets, and notes when.
type listener struct {
	changed chan struct{}
	edited  chan time.Time

	mu     sync.Mutex
	report wire.Report
}

func (l *listener) Apply(s *wire.Snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report = wire.Report{Intercepted: []uint16{controlplane.AppPort}}
	for _, p := range s.Policies {
		l.report.Policies = append(l.report.Policies, wire.PolicyState{UID: p.UID, Generation: p.Generation, Ports: p.Ports})
		if p.Generation == 2 && len(l.edited) == 0 {
			l.edited <- time.Now()
		}
	}
	if len(l.changed) == 0 {
		l.changed <- struct{}{}
	}
}

func (l *listener) Report() wire.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report
}

func (l *listener) Changed() <-chan struct{} { return l.changed }
func (l *listener) Connected(bool)           {}

// versions gives those of the namespace's policies and Events, once all policies are Ready.
func (r *rig) versions() (all []string) {
	var (
		policies v1.RateLimitPolicyList
		events   corev1.EventList
	)
	r.await(func() error {
		time.Sleep(time.Second)
		r.check(errors.Join(plane.List(r.ctx, &policies, client.InNamespace(r.namespace)), plane.List(r.ctx, &events, client.InNamespace(r.namespace))))
		for _, p := range policies.Items {
			if p.Status.ObservedGeneration != p.Generation || !meta.IsStatusConditionTrue(p.Status.Conditions, v1.ConditionReady) {
				return fmt.Errorf("%s is not Ready: %+v", p.Name, p.Status)
			}
		}
		return nil
	})
	for _, p := range policies.Items {
		all = append(all, p.ResourceVersion)
	}
	for _, e := range events.Items {
		all = append(all, e.ResourceVersion)
	}
	return all
}

// BenchmarkCluster runs the manager as a program, with all policies in one namespace and two pods for each.
// It edits every policy, one after the other. It needs Linux, and -benchtime=1x.
func BenchmarkCluster(b *testing.B) {
	program, err := testbed.Build(b.TempDir(), "manager")
	if err != nil {
		b.Fatal(err)
	}
	for _, policies := range []int{100, 1000} {
		b.Run(fmt.Sprint(policies, " policies"), func(b *testing.B) {
			r, feed := newRig(b, nil), testbed.FreeAddress()
			b.Cleanup(func() { r.check(plane.DeleteAllOf(r.ctx, &corev1.Pod{}, client.InNamespace(r.namespace))) })
			process, err := testbed.Start(program, "--kubeconfig", plane.ManagerKubeconfig, "--redis-url", r.redis.URL, "--feed-address", feed,
				"--webhook-address", plane.Webhooks, "--webhook-host", "127.0.0.1", "--metrics-address", "0", "--health-address", "0")
			r.check(err)
			b.Cleanup(process.Stop)
			r.check(process.AwaitPort(r.ctx, feed))

			apply := func(i int, spec string) {
				r.check(r.tryApply(fmt.Sprint("app-", i), fmt.Sprintf("targetRefs: [{name: app-%d}], %s", i, spec)))
			}
			var listeners []*listener
			for i := range policies {
				app := fmt.Sprint("app-", i)
				r.check(plane.AddService(r.ctx, r.namespace, app))
				for _, suffix := range []string{"-a", "-b"} {
					l := &listener{changed: make(chan struct{}, 1), edited: make(chan time.Time, 1)}
					r.follow(r.addPod(app+suffix, app), feed, l)
					listeners = append(listeners, l)
				}
				apply(i, plenty)
			}
			r.versions()

			starts := make([]time.Time, policies)
			for i := range starts {
				starts[i] = time.Now()
				apply(i, lockable)
			}
			var delays []time.Duration
			for i, l := range listeners {
				delays = append(delays, (<-l.edited).Sub(starts[i/2]))
			}
			slices.Sort(delays)
			before := r.versions()
			time.Sleep(35 * time.Second) // longer than any of the manager's timers
			if !slices.Equal(before, r.versions()) {
				b.Error("there were writes at rest")
			}

			var peak float64
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Process.Pid))
			r.check(err)
			_, value, _ := strings.Cut(string(status), "VmHWM:")
			_, _ = fmt.Sscan(value, &peak)
			process.Stop()
			b.ReportMetric(0, "ns/op")
			p99 := delays[len(delays)*99/100]
			if p99 > time.Second || peak > 300<<10 {
				b.Errorf("an edit took %v at p99 and the manager %.0f KiB; the targets are 1 s and 300 MiB", p99, peak)
			}
			b.ReportMetric(float64(p99.Milliseconds()), "edit-p99-ms")
			b.ReportMetric(peak/1024, "peak-MiB")
			b.ReportMetric((process.ProcessState.UserTime() + process.ProcessState.SystemTime()).Seconds(), "cpu-s")
		})
	}
}

// BenchmarkLockouts locks 100,000 clients out in a minute. It needs -benchtime=1x.
func BenchmarkLockouts(b *testing.B) {
	const clients = 100_000
	r, _, s := withShop(b)
	r.apply(strings.Replace(lockable, "requests: 1", "requests: 0", 1))
	watcher, err := client.NewWithWatch(plane.Admin, client.Options{Scheme: manager.Scheme()})
	r.check(err)
	r.awaitReady()
	changes, err := watcher.Watch(r.ctx, &v1.RateLimitPolicyList{}, client.InNamespace(r.namespace))
	r.check(err)
	writes := make(chan int)
	go func() {
		n := -1 // a watch begins with the policy as it is
		for e := range changes.ResultChan() {
			if _, ok := e.Object.(*v1.RateLimitPolicy); ok {
				n++
			}
		}
		writes <- n
	}()

	start := time.Now()
	for i := range clients {
		time.Sleep(time.Until(start.Add(time.Minute * time.Duration(i) / clients)))
		response, err := http.Get(fmt.Sprint(s.url, "/?user=", i))
		r.check(err)
		_, err = io.Copy(io.Discard, response.Body)
		r.check(errors.Join(err, response.Body.Close()))
	}
	status, err := json.Marshal(r.awaitLockouts(clients).Status)
	r.check(err)
	changes.Stop()
	b.ReportMetric(0, "ns/op")
	seconds, written, events := time.Since(start).Seconds(), float64(<-writes), len(r.events())
	if written > seconds+1 || events > 5 {
		b.Errorf("%.0f s brought %.0f writes and %d Events", seconds, written, events)
	}
	b.ReportMetric(seconds, "seconds")
	b.ReportMetric(written, "writes")
	b.ReportMetric(float64(len(status))/1024, "status-KiB")
	b.ReportMetric(float64(events), "events")
}
