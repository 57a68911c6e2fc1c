package manager_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/feed/wire"
	"github.com/limiter-operator/limiter/internal/testbed"
	"github.com/limiter-operator/limiter/internal/testbed/controlplane"
)

const (
	plenty   = "limits: [{name: a, requests: 1000, per: 1h}]"
	lockable = "limits: [{name: a, requests: 1, per: 1h, lockout: {duration: 1h}, key: [{type: Query, name: user, redact: false}]}]"
)

// An elder is a sidecar from before some field of the API.
type elder struct{ *shop }

func (e elder) Apply(s *wire.Snapshot) {
	for i := range s.Policies {
		s.Policies[i].Spec = json.RawMessage(strings.Replace(string(s.Policies[i].Spec), "allowOrigins", "fromTheFuture", 1))
	}
	e.shop.Apply(s)
}

func TestReadyTellsWhatIsInTheWay(t *testing.T) {
	r := newRig(t, nil)
	m := r.startManager("")
	r.apply(plenty)
	r.awaitReason(v1.ConditionAccepted, v1.ReasonTargetNotFound, "Service shop does not exist")
	r.awaitReason(v1.ConditionReady, v1.ReasonNotAccepted, "edit rlp shop")
	r.check(plane.AddService(r.ctx, r.namespace, "shop"))
	r.awaitReason(v1.ConditionReady, v1.ReasonNoPods, "get pods -l app=shop")
	bare := r.addPod("bare", "shop")
	r.awaitReason(v1.ConditionReady, v1.ReasonSidecarMissing, "Pod bare has no sidecar; run: kubectl label namespace "+r.namespace)
	r.check(plane.Delete(r.ctx, bare))

	pod := r.addInjectedPod("shop-1", "shop")
	r.awaitReason(v1.ConditionReady, v1.ReasonPropagating, "Pod shop-1 has a sidecar that is not connected")
	s := r.startShop(pod, m.feed)
	if p := r.awaitReady(); p.Status.Proxies.Programmed != 1 || p.Status.Targets != "shop" || !meta.IsStatusConditionTrue(p.Status.Conditions, v1.ConditionStoreAvailable) {
		t.Errorf("the status is %+v", p.Status)
	}
	s.disconnect()
	r.awaitReason(v1.ConditionReady, v1.ReasonPropagating, "not connected")

	r.follow(pod, m.feed, elder{s})
	r.apply(plenty + `, allowOrigins: ["*"]`)
	r.awaitReason(v1.ConditionReady, v1.ReasonSidecarOutdated, "fromTheFuture")
	r.apply(plenty)
	s.NotHTTP(controlplane.AppPort)
	r.awaitReason(v1.ConditionReady, v1.ReasonNotHTTP, "port 8080")
	r.check(plane.ApplyYAML(r.ctx, r.namespace, "{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {ports: [{port: 80, protocol: TCP, targetPort: 9090}]}}"))
	r.awaitReason(v1.ConditionReady, v1.ReasonPortNotIntercepted, "port 9090")
}

func TestLockoutsAndUnlocks(t *testing.T) {
	r, _, s := withShop(t)
	r.apply(lockable)
	r.awaitReady()
	for _, user := range []string{"alice", "bob", "a%1b[2J%0Ab"} {
		r.gets(s, "/?user="+user, 200, 429)
	}
	listed := r.awaitLockouts(3).Status.Lockouts
	if listed[0].Client != `a\x1b[2J\nb` || listed[2].Client != "alice" || listed[2].Strikes != 1 {
		t.Errorf("the lockouts are %+v", listed)
	}
	r.awaitEvent("LockedOut: ")

	r.annotate(listed[2].ID + ", 0000000000000000")
	if p := r.awaitLockouts(2); metav1.HasAnnotation(p.ObjectMeta, v1.UnlockAnnotation) {
		t.Error("the annotation is still there")
	}
	r.awaitEvent("Unlocked: Lifted " + listed[2].ID + " (alice)")
	r.awaitEvent("UnlockNotFound: No lockout in force has the id 0000000000000000")
	r.await(func() error { _, err := testbed.Get(s.url + "/?user=alice"); return err })
	r.gets(s, "/?user=bob", 429)
	r.annotate("all")
	rest := r.awaitLockouts(0)

	time.Sleep(2500 * time.Millisecond)
	if now := r.policy(); now.ResourceVersion != rest.ResourceVersion {
		t.Errorf("the status was written at rest: %+v", now.Status)
	}
}

func TestEarlierEventsDoNotCrowdOutAnUnlocks(t *testing.T) {
	r, _, _ := withShop(t)
	r.apply(lockable)
	r.awaitReady()
	for i := range 30 {
		id := fmt.Sprintf("%016d", i)
		r.annotate(id)
		r.await(func() error {
			if !strings.Contains(strings.Join(r.events(), "\n"), id) || metav1.HasAnnotation(r.policy().ObjectMeta, v1.UnlockAnnotation) {
				return fmt.Errorf("no Event tells of unlock %d", i)
			}
			return nil
		})
	}
}

func TestAFloodOfLockoutsLeavesStatusSmall(t *testing.T) {
	r, _, s := withShop(t)
	r.apply(strings.Replace(lockable, "requests: 1", "requests: 0", 1))
	r.awaitReady()
	for i := range 500 {
		r.gets(s, fmt.Sprint("/?user=", i), 429)
	}
	if p := r.awaitLockouts(500); len(p.Status.Lockouts) != 100 || p.Status.Lockouts[0].Client != "499" || len(r.events()) > 3 {
		t.Errorf("%d lockouts are listed, with the Events %q", len(p.Status.Lockouts), r.events())
	}
}

func TestAnInvalidPolicy(t *testing.T) {
	r, m, s := withShop(t)
	const invalid = "targetRefs: [{name: shop}], rules: [{name: login, match: [{when: 'request.nothing'}], limits: []}]"
	r.await(func() error {
		if err := r.tryApply("other", invalid+", allowOrigins: [nowhere]"); err == nil || !strings.Contains(err.Error(), "spec.rules[login].match[0].when") {
			return errors.Join(err, plane.DeleteAllOf(r.ctx, &v1.RateLimitPolicy{}, client.InNamespace(r.namespace)), errors.New("no refusal names the field"))
		}
		return nil
	})
	r.apply("limits: [{name: a, requests: 2, per: 1h}]")
	r.awaitReady()

	// The next manager has its webhooks elsewhere, so they are down.
	m.stop()
	r.startManager(m.feed)
	r.check(r.tryApply("shop", invalid))
	r.awaitReason(v1.ConditionAccepted, v1.ReasonInvalid, "spec.rules[login].match[0].when")
	r.gets(s, "/", 200, 200, 429)
}

func TestRedisFailsAndComesBack(t *testing.T) {
	r, _, s := withShop(t)
	r.apply(lockable)
	r.awaitReady()
	r.gets(s, "/", 200, 429)
	r.awaitLockouts(1)

	r.redis.Kill()
	if p := r.awaitReason(v1.ConditionStoreAvailable, v1.ReasonUnreachable, "Pod shop-1 cannot use Redis"); p.Status.ActiveLockouts != 1 {
		t.Errorf("the known lockout has gone: %+v", p.Status)
	}
	r.awaitEvent("StoreUnavailable: ")
	r.redis.Restart()
	r.awaitReason(v1.ConditionStoreAvailable, "Reachable", "")
	r.awaitLockouts(0)

	r.redis.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	r.awaitReason(v1.ConditionStoreAvailable, "Reachable", "allkeys-lru")
	r.awaitEvent("StoreEvicts: ")
}

func TestAChangedSecretReachesTheSidecars(t *testing.T) {
	r := newRig(t, nil)
	name := metav1.ObjectMeta{Namespace: controlplane.Namespace, Name: r.namespace}
	secret := &corev1.Secret{ObjectMeta: name, StringData: map[string]string{"url": r.redis.URL + "\n", "username": "first", "password": "1\n"}}
	r.check(errors.Join(plane.Create(r.ctx, secret),
		plane.Create(r.ctx, &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{name.Name}, Verbs: []string{"get", "list", "watch"}},
		}}),
		plane.Create(r.ctx, &rbacv1.RoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: name.Namespace, Name: controlplane.Name}},
		}),
		plane.AddService(r.ctx, r.namespace, "shop")))
	r.redis.Do("acl", "setuser", "first", "on", ">1", "~*", "+@all", "-acl")
	r.options.Redis.URL, r.options.Redis.Secret, r.options.Redis.Isolate = "", name.Name, false
	s := r.startShop(r.addPod("shop-1", "shop"), r.startManager("").feed)
	r.apply(lockable)
	r.awaitReady()
	r.gets(s, "/", 200)

	r.redis.Do("acl", "deluser", "first")
	r.awaitReason(v1.ConditionStoreAvailable, v1.ReasonUnreachable, "WRONGPASS")
	r.redis.Do("acl", "setuser", "second", "on", ">2", "~*", "+@all", "-acl")
	secret.StringData = map[string]string{"username": "second", "password": "2"}
	r.check(plane.Update(r.ctx, secret))
	r.awaitReason(v1.ConditionStoreAvailable, "Reachable", "")
	r.gets(s, "/", 429)
	r.awaitLockouts(1)
}

func TestTheInstallationsTrustedProxies(t *testing.T) {
	r := newRig(t, nil)
	r.options.ClientIP.TrustedProxies = []string{"127.0.0.0/8"}
	r.check(plane.AddService(r.ctx, r.namespace, "shop"))
	s := r.startShop(r.addPod("shop-1", "shop"), r.startManager("").feed)
	threeClients := func() {
		r.awaitReady()
		for i := range 3 {
			request, _ := http.NewRequest(http.MethodGet, s.url, nil)
			request.Header.Set("X-Forwarded-For", fmt.Sprint("203.0.113.", i))
			response, err := http.DefaultClient.Do(request)
			r.check(err)
			r.check(response.Body.Close())
		}
	}
	const ban = "limits: [{name: a, requests: 0, per: 1h, lockout: {duration: 1h}}]"
	r.apply(ban)
	threeClients()
	r.awaitLockouts(3)
	r.apply(ban + ", clientIP: {trustedProxies: []}")
	threeClients()
	r.awaitEvent("UntrustedProxy: 127.0.0.1 forwards for many clients")
	r.awaitLockouts(4)
}

func TestStatusStaysRightThroughAChangeOfLeader(t *testing.T) {
	r := newRig(t, nil)
	r.options.Grace = time.Minute
	r.check(plane.AddService(r.ctx, r.namespace, "shop"))
	leader := r.startManager("")
	pod := r.addInjectedPod("shop-1", "shop")
	first := r.startShop(pod, leader.feed)
	r.apply(lockable)
	r.awaitReady()
	follower := r.startManager("")
	second := r.startShop(r.addPod("shop-2", "shop"), follower.feed)
	r.awaitStatus("both pods", func(s *v1.RateLimitPolicyStatus) bool { return s.Proxies.Programmed == 2 })

	leader.stop()
	r.gets(second, "/", 200, 429)
	if s := r.awaitLockouts(1).Status; s.Proxies.Programmed != 2 || !meta.IsStatusConditionTrue(s.Conditions, v1.ConditionReady) {
		t.Errorf("the new leader has lowered the status: %+v", s)
	}
	r.apply(plenty)
	r.awaitReason(v1.ConditionReady, v1.ReasonPropagating, "Pod shop-1")
	first.disconnect()
	r.follow(pod, follower.feed, first)
	r.awaitReady()
}
