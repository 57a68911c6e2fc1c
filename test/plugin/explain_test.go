package plugin

import (
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"github.com/limiter-operator/limiter/internal/testbed/controlplane"
)

func TestExplainFromFiles(t *testing.T) {
	t.Parallel()
	u := offline(t)
	u.runs("explain", "-f", sample("login"), "-d", "username=Alice", "https://shop.example.com/login").says(
		"Policy login", "login (/login matches, and no other rule does)",
		"Limit per-account: 5 per 10m, SlidingWindow, counting 401 403, lockout 15m", "key BodyField username = alice", "key ClientIP = 192.0.2.1")
	u.runs("explain", "-f", sample("login"), "/login").says("login fits the path, but not its other conditions", "No limit applies")
	u.runs("explain", "-f", sample("login"), "-d", "username=a&username=b", "/login").says("Rejected:")
	u.runs("explain", "-f", sample("scanners"), "--from", "192.168.8.1", "/.env").says("The request is exempt")
	u.runs("explain", "-f", sample("bookshop"), "-XPOST", "-H", "X-User-Id: 7", "-H", "Idempotency-Key: k", "/orders").says("Idempotency: rule orders, by Header, for 24h")
	u.runs("explain", "-f", sample("bookshop"), "-XPOST", "-H", "X-User-Id: 7", "/orders").says("not deduplicated")

	token := "Authorization: Bearer "
	for _, part := range []string{`{"alg":"RS256"}`, `{"iss":"https://id.example.com","aud":"shop","sub":"bob","plan":"pro","exp":9999999999}`, "signature"} {
		token += base64.RawURLEncoding.EncodeToString([]byte(part)) + "."
	}
	u.runs("explain", "-f", sample("plans"), "-H", strings.TrimSuffix(token, "."), "/").says("600 per 1m, TokenBucket, burst 100, by override", "sub = bob", "signature was not checked")

	forwarded := []string{"explain", "-f", sample("minimal"), "-H", "X-Forwarded-For: 203.0.113.7", "--from", "10.0.0.1", "/"}
	u.runs(forwarded...).says("ClientIP = 10.0.0.1", "X-Forwarded-For is ignored")
	u.runs(append(forwarded, "--trusted-proxy", "10.0.0.0/8")...).says("ClientIP = 203.0.113.7").omits("Note")
	u.fails(append(forwarded, "--trusted-proxy", "ingress")...).says(`--trusted-proxy: "ingress" is not a network`)
	u.fails("explain", "-f", sample("minimal")).says("give one URL")
	u.piping(policy("limits: [{name: a}]")).fails("explain", "-f", "-", "/").says("standard input, policy shop: spec.limits[a]")
}

func TestExplainReadsCurlsFlags(t *testing.T) {
	t.Parallel()
	policies := file(t, "policy.yaml", policy(`limits: [{name: l, requests: 1, per: 1s, key: [{type: Method}, {type: Path},
  {type: Query, name: q, redact: false}, {type: BodyField, name: b, redact: false}, {type: Cookie, name: c, redact: false}, {type: Header, name: Referer}]}]`))
	type explanation struct{ Limits []struct{ Client string } }
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"-s", "http://shop"}, "GET, /, -, -, -, -"},
		{[]string{"-sSLI", "--url", "shop:8080/a?q=1#top"}, "GET, /a, 1, -, -, -"},
		{[]string{"/a?q=http://b/c"}, "GET, /a, http://b/c, -, -, -"},
		{[]string{"/100%"}, "GET, /100%, -, -, -, -"},
		{[]string{"-X", "PUT", "--json", `{"b": "é"}`, "/"}, "PUT, /, -, é, -, -"},
		{[]string{"--data-urlencode", "b=x&y", "-d", "z=1", "/"}, "POST, /, -, x&y, -, -"},
		{[]string{"-d", "@" + file(t, "form", "b=x\r\ny\n"), "/"}, "POST, /, -, xy, -, -"},
		{[]string{"--data-binary", "@-", "/"}, "POST, /, -, piped, -, -"},
		{[]string{"-G", "--data-raw", "q=@", "/"}, "GET, /, @, -, -, -"},
		{[]string{"-b", "c=1", "-e", "here", "--compressed", "/"}, "GET, /, -, -, 1, here"},
	} {
		r := offline(t).piping("b=piped").runs(append([]string{"explain", "-f", policies, "-o", "json"}, c.args...)...)
		if got := strings.ReplaceAll(decode[[]explanation](r)[0].Limits[0].Client, "anonymous", "-"); got != c.want {
			t.Errorf("%q gives the key %q, want %q", c.args, got, c.want)
		}
	}
	offline(t).fails("explain", "-f", policies, "-H", "Referer", "/").says(`a header must be "Name: value"`)
	offline(t).piping("b="+strings.Repeat("x", 3<<20)).runs("explain", "-f", policies, "-d", "@-", "/").says("Rejected:", "too large")
}

func TestExplainHostilePath(t *testing.T) {
	t.Parallel()
	for _, format := range [][]string{nil, {"-o", "json"}, {"-o", "yaml"}} {
		offline(t).runs(append([]string{"explain", "-f", sample("bookshop"), "/books/" + url.PathEscape(hostile)}, format...)...).says("/books/eve", "202e")
	}
}

func TestExplainFromCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.runs("explain", "http://shop/").says("No policy applies")
	must(t, s.RunPod(t.Context(), controlplane.NewPod(s.namespace, "shop-1", "shop")))
	s.apply(`{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {selector: {app: shop},
  ports: [{name: web, port: 8000, targetPort: 8080}, {name: admin, port: 9000}]}}`)
	s.apply(policyFor("own", "shop", oneAnHour))
	s.apply(policyFor("shared", "front", oneAnHour))
	s.apply(policyFor("admin", "front, sectionName: admin", oneAnHour))

	s.runs("explain", "http://shop/").says("Policy own", "Policy shared").omits("admin", "Note")
	s.runs("explain", "http://front:9000/").says("Policy admin", "Policy shared").omits("own")
	s.fails("explain", "http://front/").says("has several ports", "http://front:8000/")
	s.runs("explain", "https://shop.example.com/").says("Policy own", "was taken for the Service shop")
	s.runs("explain", "https://example.com/").says("Policy own", "Policy admin", "the URL names no Service")
	s.runs("explain", "--service", "shop", "https://example.com/").says("Policy own").omits("admin", "Note")
	s.fails("explain", "--service", "shoe", "/").says("there is no Service shoe")
	newSite(t).runs("explain", "http://shop."+s.namespace+".svc.cluster.local/").says("Policy own").omits("Note")
}

func TestExplainUsesTheChartsClientIP(t *testing.T) {
	s := newSite(t)
	s.apply(policy(oneAnHour))
	setArgs := func(change func([]string) []string) {
		d, err := s.manager(t.Context())
		must(t, err)
		container := &d.Spec.Template.Spec.Containers[0]
		container.Args = change(container.Args)
		must(t, s.Update(t.Context(), d))
	}
	added := []string{"--trusted-proxy=10.0.0.0/8", "--client-ip-header=X-Real-IP", "--ipv4-prefix=24"}
	setArgs(func(args []string) []string { return append(args, added...) })
	defer setArgs(func(args []string) []string { return args[:len(args)-len(added)] })
	s.runs("explain", "--from", "10.0.0.1", "-H", "X-Real-IP: 203.0.113.7", "http://shop/").says("ClientIP = 203.0.113.0/24")
}

func TestExplainFindsALockoutFromAnotherPath(t *testing.T) {
	t.Parallel()
	s := newShop(t, "limits: [{name: trap, match: [{paths: [/.env]}], requests: 0, per: 1h, lockout: {duration: 1h, scope: Policy}}]")
	s.gets("203.0.113.7", "GET /.env", 429)
	s.gets("203.0.113.7", "GET /books", 429)
	id := s.awaitLockouts(1)[0].ID
	s.runs("explain", "--from", "203.0.113.7", "http://shop/books").says("this client is locked out until", "kubectl ratelimit unlock -n "+s.namespace+" shop "+id)
	s.runs("explain", "--from", "203.0.113.8", "http://shop/books").says("only its lockouts").omits("locked out")
}
