// Package chart tests what the chart renders.
package chart

import (
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/limiter-operator/limiter/internal/testbed"
	"github.com/limiter-operator/limiter/internal/testbed/controlplane"
)

func render(args ...string) (string, error) {
	out, err := exec.Command("helm", append([]string{"template", "prod", testbed.Path("charts/limiter"), "-n", controlplane.Namespace, "--kube-version", "1.34.0"}, args...)...).CombinedOutput()
	return string(out), err
}

func TestValues(t *testing.T) {
	plane, err := controlplane.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer plane.Stop()
	// What follows "!" must be absent.
	for values, want := range map[string][]string{
		"replicas=2": {"helm.sh/resource-policy: keep", "kind: PodDisruptionBudget", "kind: NetworkPolicy", "--redis-bundled", "!caBundle", "!kind: Secret"},
		"replicas=1,crd.install=false,rbac.aggregate=false":          {"!PodDisruptionBudget", "!CustomResourceDefinition", "!aggregate-to"},
		"image.repository=example/limiter,image.tag=20260101":        {`"example/limiter:20260101"`},
		"image.digest=sha256:" + strings.Repeat("a", 64):             {"limiter@sha256:aaaa"},
		"redis.url=redis://:a$(B)@cache:6379,redis.isolation=Shared": {"redis://:a$$(B)@cache:6379", "--redis-isolate=false", "!redis-server", "!--redis-bundled"},
		"redis.existingSecret=cache":                                 {"--redis-secret=cache", `resourceNames: ["cache"]`, "!redis-server"},
		"redis.persistence.enabled=true":                             {"kind: PersistentVolumeClaim", `claimName: "prod-limiter-redis"`},
		"clientIP.trustedProxies={10.0.0.0/8,fd00::/8}":              {"--trusted-proxy=10.0.0.0/8", "--trusted-proxy=fd00::/8"},
		"sidecar.maxBody=2097152,sidecar.resources.limits.cpu=1":     {"--max-body=2097152", `"cpu":1`},
		"monitoring.dashboard.enabled=true":                          {"grafana_dashboard", "limiter_requests_total"},
		"nodeSelector.pool=a,tolerations[0].operator=Exists,priorityClassName=high,imagePullSecrets[0].name=pull,podLabels.a=b,commonLabels.team=c,fullnameOverride=own": {
			`"pool":"a"`, `"operator":"Exists"`, `"high"`, `"name":"pull"`, "a: b", "team: c", "--name=own",
		},
	} {
		text, err := render("--set", values, "--no-hooks")
		if again, _ := render("--set", values, "--no-hooks"); err != nil || again != text {
			t.Fatalf("%s fails, or renders differently each time: %v\n%s", values, err, text)
		}
		for _, part := range want {
			if part, absent := strings.CutPrefix(part, "!"); strings.Contains(text, part) == absent {
				t.Errorf("%s: the presence of %q is wrong", values, part)
			}
		}
		if err := plane.ApplyYAML(t.Context(), "", text, client.DryRunAll); err != nil {
			t.Errorf("%s: the API server says: %v", values, err)
		}
	}
}

func TestPrometheusOperatorObjects(t *testing.T) {
	text, err := render("--set", "monitoring.podMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.alerts.labels.release=metrics")
	for _, part := range []string{"port: limiter-admin", "kind: PrometheusRule", "    release: metrics", "{{ $labels.namespace }}"} {
		if err != nil || !strings.Contains(text, part) {
			t.Errorf("%q is missing, %v", part, err)
		}
	}
}

func TestMistakenValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"replica=3": "replica", "redis.ulr=x": "ulr", "redis.url=cache:6379": "url", "clientIP.trustedProxies={ingress}": "trustedProxies", "sidecar.maxBody=1MB": "maxBody",
	} {
		if text, err := render("--set", values); err == nil || !strings.Contains(text, want) {
			t.Errorf("%s gave %v: %.200s", values, err, text)
		}
	}
}
