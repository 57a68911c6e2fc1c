package plugin

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/limiter-operator/limiter/internal/testbed"
)

func limit(fields string) string         { return policy("limits: [{name: a, " + fields + "}]") }
func fivePerMinute(fields string) string { return limit("requests: 5, per: 1m, " + fields) }
func metadata(fields string) string {
	return header + "metadata: {" + fields + "}\nspec: {targetRefs: [{name: shop}]}\n"
}

// A submission is a manifest, and what the API server says against it.
type submission struct{ manifest, refusal string }

var submissions = []submission{
	{policy(""), ""},
	{fivePerMinute(`countStatuses: [401, "403", 5xx]`), ""},
	{limit("requests: 5.0, per: 1h30m"), ""},
	{limit("requests: 0, calendar: Month"), ""},
	{limit("requests: 2, algorithm: Concurrency"), ""},
	{policy("limits: [&a {name: a, requests: 1, per: 1d}, {<<: *a, name: b}]"), ""},
	{policy("rules: [{name: a, limits: []}]"), ""},
	{policy("") + "status: {activeLockouts: 3, lockouts: [{id: x}]}\n", ""},
	{metadata("generateName: shop-"), ""},
	{metadata("name: a.b, labels: {a: b}, creationTimestamp: null"), ""},

	// The rules of the CRD.
	{fivePerMinute("key: [{type: Header}]"), "name is required for Header, Cookie, Query, PathParam, JWTClaim and BodyField, and allowed for no other type"},
	{fivePerMinute("key: [{type: Path, expression: clientIP}]"), "expression is required for type Expression, and allowed for no other"},
	{policy("jwt: {issuer: a}"), "set exactly one of jwksURI, jwks and insecureSkipVerify"},
	{limit("requests: 5, per: 1.5m"), "must be whole numbers with the units ms, s, m, h or d, such as 10s or 1h30m"},
	{policy("rules: [{name: a, idempotency: {}}]"), "caller is required: name something that a client cannot forge"},
	{policy("rules: [{name: a, idempotency: {source: Fingerprint, required: true, caller: [{type: ClientIP}]}}]"), "required needs source Header"},
	{limit("requests: 5"), "set exactly one of per and calendar, or neither with algorithm Concurrency"},
	{limit("requests: 5, calendar: Day, algorithm: GCRA"), "calendar needs algorithm FixedWindow"},
	{fivePerMinute("burst: 9"), "burst needs algorithm TokenBucket, LeakyBucket or GCRA"},
	{fivePerMinute("maxDelay: 1s"), "maxDelay needs algorithm LeakyBucket"},
	{limit("requests: 10001, per: 1m"), "SlidingWindow holds at most 10000 requests; use SlidingWindowCounter"},
	{fivePerMinute("cost: {}"), "set exactly one of value and expression"},
	{fivePerMinute("overrides: [{when: 'true'}]"), "set either requests, with an optional burst, or unlimited"},
	{fivePerMinute("lockout: {duration: 1m, forgetAfter: 1h}"), "forgetAfter needs maxDuration"},
	// The webhook fails open, and a stored number that Go cannot decode would stall every manager's list of policies.
	{fivePerMinute("countStatuses: [99]"), "must be a status from 100 to 599"},
	{fivePerMinute("countStatuses: [401403429500]"), "must be a status from 100 to 599"},
	{policy("rules: [{name: a, idempotency: {caller: [{type: ClientIP}], releaseOn: [401403429500]}}]"), "must be a status from 100 to 599"},

	// Its schema.
	{header + "metadata: {name: shop}\n", "spec: Required"},
	{header + "metadata: {name: shop}\nspec: {targetRefs: []}\n", "at least 1 items"},
	{limit("requests: -1, per: 1m"), "greater than or equal to 0"},
	{limit("requests: 9999999999, per: 1m"), "requests"},
	{limit(`requests: "5", per: 1m`), "must be of type integer"},
	{limit("requests: 5, per: 60"), "must be of type string"},
	{policy("mode: shadow"), "Unsupported value"},
	{policy(`mode: ""`), "Unsupported value"},
	{fivePerMinute(`maxDelay: ""`), "must be whole numbers"},
	{policy("exempt: [{methods: [get]}]"), "should match"},
	{policy("exempt: [{headers: [{name: a, value: yes}]}]"), "must be of type string"},
	{policy("response: {headers: [{name: a}]}"), "value: Required"},
	{policy("response: {body: " + strings.Repeat("x", 16385) + "}"), "Too long"},

	// The webhook.
	{limit("requests: 5, per: 32d"), "admission webhook"},
	{policy("exempt: [{when: 'request.nothing'}]"), "admission webhook"},
	{policy("exempt: [{paths: ['/a/**/b']}]"), "admission webhook"},
	{policy("clientIP: {trustedProxies: [ingress]}"), "admission webhook"},

	// Misspelt fields, and names.
	{limit("request: 5, per: 1m"), `unknown field "spec.limits[0].request"`},
	{limit("Requests: 5, per: 1m"), `unknown field "spec.limits[0].Requests"`},
	{policy("") + "limits: []\n", `unknown field "limits"`},
	{metadata("name: shop, label: {}"), `unknown field "metadata.label"`},
	{metadata("name: Shop"), "RFC 1123"},
	{metadata("name: " + strings.Repeat("a", 254)), "253"},
	{metadata(""), "name or generateName is required"},
	{metadata("name: shop, labels: {a b: c}"), "metadata.labels"},
	{policy("limits: [{name: a b, requests: 1, per: 1m}]"), "should match"},
	{policy("limits: [{name: 404, requests: 1, per: 1m}]"), "must be of type string"},

	// Nulls and duplicates.
	{policy("mode: null, limits: null, jwt: null"), ""},
	{fivePerMinute("burst: null, lockout: null"), ""},
	{limit("requests: null, per: 1m"), "requests: Required"},
	{policy("limits: [null]"), "spec.limits[0]"},
	{policy("rules: [{name: a, match: [null], limits: []}]"), "spec.rules[0].match[0]"},
	{policy("rules: [{name: a, limits: null}]"), "has no effect"},
	{policy("limits: [{name: a, requests: 1, per: 1m}, {name: a, requests: 2, per: 1h}]"), "Duplicate value"},
	{policy("rules: [{name: a, limits: []}, {name: a, limits: []}]"), "Duplicate value"},
}

type verdict struct {
	Where    string
	Valid    bool
	Problems []string
}

func TestValidateAgreesWithTheAPIServer(t *testing.T) {
	t.Parallel()
	s, all := newSite(t), slices.Clone(submissions)
	samples, _ := filepath.Glob(sample("*"))
	for _, path := range samples {
		text, err := os.ReadFile(path)
		must(t, err)
		for manifest := range strings.SplitSeq(string(text), "\n---\n") {
			all = append(all, submission{manifest, ""})
		}
	}
	var stream strings.Builder
	for _, c := range all {
		stream.WriteString(c.manifest + "\n---\n")
	}
	verdicts := decode[[]verdict](offline(t).piping(stream.String()).fails("validate", "-f", "-", "-o", "json"))
	if len(verdicts) != len(all) {
		t.Fatalf("got %d verdicts on %d policies", len(verdicts), len(all))
	}
	for i, c := range all {
		var object unstructured.Unstructured
		must(t, yaml.Unmarshal([]byte(c.manifest), &object))
		object.SetNamespace(s.namespace)
		err := s.Create(t.Context(), &object, client.DryRunAll, client.FieldValidation("Strict"))
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("the API server says %v, want %q, of:\n%.300s", err, c.refusal, c.manifest)
		}
		if v := verdicts[i]; v.Valid != (err == nil) {
			t.Errorf("validate says %q, and the API server %v, of:\n%.300s", v.Problems, err, c.manifest)
		} else if strings.HasPrefix(c.refusal, "unknown field") && !slices.Contains(v.Problems, c.refusal) {
			t.Errorf("validate says %q, want %q", v.Problems, c.refusal)
		}
	}
}

func TestEveryRuleOfTheCRDIsSubmitted(t *testing.T) {
	t.Parallel()
	sources, _ := filepath.Glob(testbed.Path("api/v1/*.go"))
	rule, rules := regexp.MustCompile(`XValidation:.*message="(.*)"`), 0
	for _, path := range sources {
		text, err := os.ReadFile(path)
		must(t, err)
		for _, m := range rule.FindAllStringSubmatch(string(text), -1) {
			if rules++; !slices.ContainsFunc(submissions, func(c submission) bool { return c.refusal == m[1] }) {
				t.Errorf("no submission breaks the rule %q", m[1])
			}
		}
	}
	if rules == 0 {
		t.Error("found no rules in api/v1")
	}
}

func TestValidateReadsFilesFoldersAndInput(t *testing.T) {
	t.Parallel()
	const others = "{apiVersion: v1, kind: Service}\n---\n{apiVersion: kuadrant.io/v1, kind: RateLimitPolicy, spec: {a: 1, a: 2}}\n---\n"
	u, folder := offline(t), t.TempDir()
	first := write(t, filepath.Join(folder, "a.yaml"), others+policyFor("a", "shop", ""))
	second := write(t, filepath.Join(folder, "deep", "B.YML"), policyFor("b", "shop", ""))
	for _, name := range []string{"notes.txt", ".git/c.yaml", "._a.yaml"} {
		write(t, filepath.Join(folder, name), "[not YAML")
	}
	if got, want := u.runs("validate", "-f", folder).stdout, first+", policy a: valid\n"+second+", policy b: valid\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	u.runs("validate", "-f", first, second).says("policy a: valid", "policy b: valid").omits("Note")
	u.piping(policyFor("a", "till", "")).runs("validate", "-f", first, "-f", "-").says("standard input, policy a would replace the earlier " + first)
	u.piping(limit("requests: 1")).fails("validate", "-f", "-", "-f", first, "-o", "yaml").says("valid: false", "valid: true")

	u.piping(others).fails("validate", "-f", "-").says("found no RateLimitPolicy in standard input")
	u.fails("validate", "-f", "absent.yaml").says("error: absent.yaml: no such file")
	u.fails("validate").says("give a file")
	u.piping(strings.Repeat("#", 16<<20+1)).fails("validate", "-f", "-").says("larger than 16 MiB")
	u.piping(policy("response: {body: "+strings.Repeat("x", 2<<20)+"}")).fails("validate", "-f", "-").says("the most is 16384")
}
