package plugin

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/testbed"
)

const oneAnHour = "limits: [{name: per-ip, requests: 1, per: 1h, lockout: {duration: 1h}}]"

// hostile would clear a screen, set a title, and turn the rest of a line around.
const hostile = "eve\x1b[2J\x1b]0;x\a\r\u009b\u202e\U000e0001x"

type lockoutList struct {
	Active int
	Items  []struct {
		Namespace, Policy, ID, Limit, Client string
		SecondsLeft                          int
	}
}

func (s *site) lockOut(clients ...string) {
	s.t.Helper()
	for _, from := range clients {
		s.gets(from, "GET /", 200)
		s.gets(from, "GET /", 429)
	}
}

// passesAgain waits, since a sidecar remembers a refusal for a moment.
func (s *site) passesAgain(from string) {
	s.t.Helper()
	must(s.t, testbed.Await(s.t.Context(), func() error {
		if status := send(s.t, s.address, from, "GET /", ""); status != 200 {
			return fmt.Errorf("%s still gets %d", from, status)
		}
		return nil
	}))
}

func TestLockouts(t *testing.T) {
	t.Parallel()
	s, other := newShop(t, oneAnHour), newSite(t)
	s.runs("lockouts").says("No lockouts in namespace " + s.namespace)
	s.runs("lockouts", "-o", "json").says(`"items": []`)
	s.fails("lockouts", "shoe").says("there is no policy shoe")
	s.fails("lockouts", "-o", "wide").says("must be json or yaml")

	s.lockOut("203.0.113.7")
	id := s.awaitLockouts(1)[0].ID
	s.runs("lockouts").says("POLICY ID RULE LIMIT STRIKES LEFT CLIENT", "shop "+id+" - per-ip 1", "m 203.0.113.7").omits("NAMESPACE", "Note")
	other.runs("lockouts").omits(id)
	other.runs("lockouts", "-A").says("NAMESPACE POLICY", s.namespace+" shop "+id)

	var fromYAML lockoutList
	must(t, yaml.Unmarshal([]byte(s.runs("lockouts", "shop", "-o", "yaml").stdout), &fromYAML))
	for _, list := range []lockoutList{decode[lockoutList](s.runs("lockouts", "-o", "json")), fromYAML} {
		l := list.Items[0]
		if diff := cmp.Diff([]string{s.namespace, "shop", id, "per-ip", "203.0.113.7"}, []string{l.Namespace, l.Policy, l.ID, l.Limit, l.Client}); diff != "" {
			t.Error(diff)
		}
		if list.Active != 1 || l.SecondsLeft < 1 || l.SecondsLeft > 3600 {
			t.Errorf("got %+v, want one lockout with up to an hour left", list)
		}
	}
}

func TestUnlock(t *testing.T) {
	t.Parallel()
	s := newShop(t, oneAnHour)
	s.lockOut("203.0.113.1")
	id := s.awaitLockouts(1)[0].ID
	s.lockOut("203.0.113.2", "2001:db8::1", "203.0.113.4", "203.0.113.5")
	s.awaitLockouts(5)

	for args, want := range map[string]string{
		"":                            "give either ids, --client or --all",
		"shop --all --client a":       "give either ids, --client or --all",
		"--all":                       "--all needs the name of a policy",
		"shop 203.0.113.1":            `"203.0.113.1" is not an id`,
		"--client [redacted]":         "by its id only",
		"--client 203.0.113.99":       "no lockout of 203.0.113.99 is listed",
		"shop 0123456789abcdef " + id: "no lockout of 0123456789abcdef is listed",
	} {
		s.fails(strings.Fields("unlock " + args)...).says(want)
	}
	s.gets("203.0.113.1", "GET /", 429)

	s.runs("unlock", id).says("shop: lifted " + id)
	s.runs("unlock", "--client", "203.0.113.2").says("shop: lifted")
	s.runs("unlock", "shop", "--client", "2001:db8::ffff", "-o", "json").says(`"done": true`)
	for _, from := range []string{"203.0.113.1", "203.0.113.2", "2001:db8::1"} {
		s.passesAgain(from)
	}
	s.gets("203.0.113.4", "GET /", 429)
	s.awaitLockouts(2)

	s.runs("unlock", "shop", "--all", "--timeout", "0").says("shop: asked to lift all")
	s.passesAgain("203.0.113.4")
	s.passesAgain("203.0.113.5")
	s.awaitLockouts(0)
}

func TestMoreLockoutsThanStatusLists(t *testing.T) {
	t.Parallel()
	s := newShop(t, oneAnHour)
	s.lockOut("198.51.100.1")
	oldest := s.awaitLockouts(1)[0].ID
	for i := range v1.MaxListedLockouts + 1 {
		s.lockOut(fmt.Sprint("203.0.113.", i))
	}
	s.awaitLockouts(102)

	const note = "has 102 lockouts, and its status lists only the newest 100"
	s.runs("lockouts").says(note).omits(oldest)
	if list := decode[lockoutList](s.runs("lockouts", "-o", "json").says(note)); list.Active != 102 || len(list.Items) != 100 {
		t.Errorf("got %d of %d lockouts, want 100 of 102", len(list.Items), list.Active)
	}
	s.fails("unlock", "--client", "198.51.100.1").says(note, "by policy and id, or with --all")
	s.runs("unlock", "shop", oldest).says("only the Events say")
	s.passesAgain("198.51.100.1")
	s.runs("unlock", "shop", "--all").says("shop: lifted all")
	s.awaitLockouts(0)
}

// watch gives a function that waits for the next line that has a phrase.
func (u user) watch(args ...string) func(phrase string) string {
	u.t.Helper()
	cmd := u.plugin(append([]string{"lockouts", "--watch"}, args...)...)
	out, err := cmd.StdoutPipe()
	must(u.t, err)
	must(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewScanner(out)
	return func(phrase string) string {
		u.t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), phrase) {
				return lines.Text()
			}
		}
		u.t.Fatalf("the watch ended before %q", phrase)
		return ""
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	s := newShop(t, oneAnHour)
	s.lockOut("203.0.113.1")
	id := s.awaitLockouts(1)[0].ID
	text, asJSON, asYAML := s.watch(), s.watch("-o", "json"), s.watch("shop", "-o", "yaml")
	heading := text("CLIENT")
	text(id)
	asJSON(id)
	asYAML(id)

	s.lockOut("203.0.113.2")
	if line := text("203.0.113.2"); strings.Index(line, "203.0.113.2") != strings.Index(heading, "CLIENT") {
		t.Errorf("a later row is out of line:\n%s\n%s", heading, line)
	}
	s.runs("unlock", id)
	if line := text("ended"); !strings.Contains(line, id) {
		t.Errorf("got %q, want the end of %s", line, id)
	}
	asJSON(`"ended": true`)
	asYAML("ended: true")

	must(t, s.DeleteAllOf(t.Context(), new(v1.RateLimitPolicy), client.InNamespace(s.namespace)))
	if line := text("ended"); !strings.Contains(line, "203.0.113.2") {
		t.Errorf("got %q, want the other lockout to end with its policy", line)
	}
}

func TestHostileClientInStatus(t *testing.T) {
	t.Parallel()
	s := newShop(t, "limits: [{name: l, requests: 0, per: 1h, key: [{type: Query, name: u, redact: false}], lockout: {duration: 1h}}]")
	target := "/?u=" + url.QueryEscape(hostile)
	s.gets("203.0.113.1", "GET "+target, 429)
	shown := s.awaitLockouts(1)[0].Client
	for _, format := range [][]string{nil, {"-o", "json"}, {"-o", "yaml"}} {
		s.runs(append([]string{"lockouts"}, format...)...).says("eve", "x1b[2J")
		s.runs(append([]string{"explain", "http://shop" + target}, format...)...).says("eve", "x1b[2J")
	}
	s.runs("__complete", "unlock", "shop", "").says("eve")
	s.runs("unlock", "--client", shown).says("lifted")
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		offline(t).runs("completion", shell).says("__complete")
	}
	offline(t).runs("__complete", "lockouts", "-o", "").says("json yaml")
	offline(t).runs("__complete", "explain", "--tr").says("--trusted-proxy")

	s := newShop(t, oneAnHour)
	s.lockOut("203.0.113.7")
	id := s.awaitLockouts(1)[0].ID
	s.runs("__complete", "lockouts", "").says("shop").omits(id)
	s.runs("__complete", "unlock", "shop", "").says(id + " 203.0.113.7")

	must(t, os.RemoveAll(filepath.Join(dir, "kubectl_complete-ratelimit")))
	must(t, os.Symlink("kubectl-ratelimit", filepath.Join(dir, "kubectl_complete-ratelimit")))
	s.finish(s.command("kubectl", "__complete", "ratelimit", "unlock", "-n", s.namespace, "shop", "")).exits(0).says(id)
	s.finish(s.command("kubectl", "ratelimit", "lockouts", "-n", s.namespace)).exits(0).says(id)
}

func TestUserWithNamespaceRights(t *testing.T) {
	t.Parallel()
	s := newShop(t, oneAnHour)
	s.apply(policyFor("elsewhere", "till", oneAnHour))
	s.lockOut("203.0.113.7")
	id := s.awaitLockouts(1)[0].ID

	reader := s.member("reader", "{apiGroups: [limiter.dev], resources: [ratelimitpolicies], verbs: [get, list]}")
	reader.runs("lockouts").says(id)
	reader.fails("lockouts", "-A").says("forbidden", "at the cluster scope")
	reader.fails("lockouts", "--watch").says(id, "cannot watch")
	reader.fails("unlock", id).says("cannot patch")
	reader.runs("explain", "http://shop/").says("Policy shop", "Policy elsewhere", "you may not list Services")
	reader.runs("explain", "--service", "shop", "/").says("Policy shop").omits("elsewhere")
	reader.namespace = "default"
	reader.fails("check").says("choose your namespace with -n")

	must(t, s.Delete(t.Context(), &v1.RateLimitPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "elsewhere"}}))
	owner := s.member("owner", `{apiGroups: [limiter.dev, ""], resources: [ratelimitpolicies, pods, services], verbs: [get, list, patch]}`)
	owner.runs("check").says("note installation: not checked", "note webhook: not checked", "enforced by 1 of 1 pods", "whether it is the current one was not checked")
	owner.runs("explain", "--from", "203.0.113.7", "http://shop/").says("this client is locked out").omits("Note")
	owner.runs("unlock", id)
	s.passesAgain("203.0.113.7")
}

func TestClusterWithoutLimiter(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.URL.Path != "/api" && r.URL.Path != "/apis" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	u := user{t: t, kubeconfig: file(t, "kubeconfig", fmt.Sprintf(
		"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}", server.URL))}
	for _, command := range []string{"lockouts", "unlock shop --all", "explain /"} {
		u.fails(strings.Fields(command)...).says("install Limiter first")
	}
}
