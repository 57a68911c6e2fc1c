package manager_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/promql/parser"
	"sigs.k8s.io/yaml"

	"github.com/limiter-operator/limiter/internal/testbed"
)

// exposed gives the labels of each series that a manager and a sidecar expose once they have had some of everything.
func exposed(t *testing.T) map[string][]string {
	r, m, s := withShop(t)
	r.apply(`limits: [{name: a, requests: 9, per: 1h, lockout: {duration: 1h}, match: [{when: 'request.query.a == "b"'}, {}]}, {name: b, mode: Shadow, requests: 0, per: 1h}],
		rules: [{name: c, idempotency: {source: Fingerprint, caller: [{type: ClientIP}]}}]`)
	r.awaitReady()
	for _, method := range []string{http.MethodPost, http.MethodConnect} {
		request, _ := http.NewRequest(method, s.url, nil)
		response, err := http.DefaultClient.Do(request)
		r.check(err)
		r.check(response.Body.Close())
	}
	r.addInjectedPod("injected", "other")
	admin := httptest.NewServer(s.Admin())
	defer admin.Close()

	series := map[string][]string{}
	for _, url := range []string{admin.URL, "http://" + m.metrics} {
		text, err := testbed.Get(url + "/metrics")
		r.check(err)
		textParser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := textParser.TextToMetricFamilies(strings.NewReader(text))
		r.check(err)
		for name, family := range families {
			labels := []string{model.MetricNameLabel, "namespace"} // Prometheus adds the second
			for _, label := range family.GetMetric()[0].GetLabel() {
				labels = append(labels, label.GetName())
			}
			if series[name] = labels; family.GetMetric()[0].GetHistogram() != nil {
				series[name+"_bucket"] = append(labels, "le")
			}
		}
	}
	return series
}

func read(t *testing.T, name string) []byte {
	text, err := os.ReadFile(testbed.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestAlertsDashboardAndManualFitTheMetrics(t *testing.T) {
	type queries []struct{ Expr string }
	var (
		alerts    struct{ Groups []struct{ Rules queries } }
		dashboard struct{ Panels []struct{ Targets queries } }
	)
	if yaml.Unmarshal(read(t, "charts/limiter/files/alerts.yaml"), &alerts) != nil || json.Unmarshal(read(t, "charts/limiter/files/dashboard.json"), &dashboard) != nil {
		t.Fatal("the alerts or the dashboard cannot be read")
	}
	all := alerts.Groups[0].Rules
	for _, panel := range dashboard.Panels {
		all = append(all, panel.Targets...)
	}

	series := exposed(t)
	for _, query := range all {
		expr, err := parser.NewParser(parser.Options{}).ParseExpr(strings.ReplaceAll(query.Expr, "$__rate_interval", "1m"))
		if err != nil {
			t.Fatalf("%s: %v", query.Expr, err)
		}
		var name string
		var labels []string
		parser.Inspect(expr, func(node parser.Node, _ []parser.Node) error {
			if sum, ok := node.(*parser.AggregateExpr); ok {
				labels = append(labels, sum.Grouping...)
			} else if selector, ok := node.(*parser.VectorSelector); ok {
				for _, m := range selector.LabelMatchers {
					name, labels = selector.Name, append(labels, m.Name)
				}
			}
			return nil
		})
		if slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(series[name], label) }) {
			t.Errorf("%s uses %v, and %s has %v", query.Expr, labels, name, series[name])
		}
	}

	documented := regexp.MustCompile(`limiter_\w+`).FindAllString(string(read(t, "docs/metrics.md")), -1)
	for _, name := range documented {
		if series[name] == nil {
			t.Errorf("%s is in the manual, and is not exposed", name)
		}
	}
	for name := range series {
		if strings.HasPrefix(name, "limiter_") && !slices.Contains(documented, strings.TrimSuffix(name, "_bucket")) {
			t.Errorf("%s is not in the manual", name)
		}
	}
}
