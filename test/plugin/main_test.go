// Package plugin tests kubectl ratelimit as a built program, with a real API server, manager, Redis and sidecars.
package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	// With these, go test runs again when a program has changed.
	_ "github.com/limiter-operator/limiter/internal/plugin"
	_ "github.com/limiter-operator/limiter/internal/sidecar"
	"github.com/limiter-operator/limiter/internal/testbed"
)

var (
	// dir holds the programs.
	dir   string
	stops []func()
)

func TestMain(m *testing.M) {
	code, err := 1, build()
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	for _, stop := range slices.Backward(stops) {
		stop()
	}
	os.Exit(code)
}

func build() (err error) {
	if dir, err = os.MkdirTemp("", "limiter-plugin"); err != nil {
		return err
	}
	stops = append(stops, func() { _ = os.RemoveAll(dir) })
	cmd := exec.Command("go", "build", "-ldflags=-s", "-o", dir, "./cmd/kubectl-ratelimit", "./cmd/limiter-proxy", "./cmd/manager")
	cmd.Dir, cmd.Env, cmd.Stderr = testbed.Path("."), append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	return errors.Join(cmd.Run(), os.WriteFile(filepath.Join(dir, "offline"), []byte("[no kubeconfig"), 0o600))
}

// A user runs the plugin.
type user struct {
	t                            testing.TB
	kubeconfig, namespace, stdin string
}

// offline has a kubeconfig that cannot be read, so a command fails if it wants a cluster.
func offline(t testing.TB) user { return user{t: t, kubeconfig: filepath.Join(dir, "offline")} }

func (u user) piping(text string) user { u.stdin = text; return u }

func (u user) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+u.kubeconfig, "KUBECACHEDIR="+filepath.Join(dir, "cache"),
		"PATH="+dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	cmd.Stdin = strings.NewReader(u.stdin)
	return cmd
}

func (u user) plugin(args ...string) *exec.Cmd {
	if u.namespace != "" {
		args = slices.Insert(slices.Clone(args), 1, "-n", u.namespace)
	}
	return u.command(filepath.Join(dir, "kubectl-ratelimit"), args...)
}

// A result is what a command printed. No command may print what acts on a terminal.
type result struct {
	t                    testing.TB
	args, stdout, stderr string
	code                 int
}

func (u user) finish(cmd *exec.Cmd) result {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	r := result{u.t, strings.Join(cmd.Args[1:], " "), stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if strings.ContainsFunc(r.stdout+r.stderr, func(c rune) bool { return c != '\n' && c != '\t' && !unicode.IsPrint(c) }) {
		u.t.Errorf("%s printed a control character: %q", r.args, r.stdout+r.stderr)
	}
	return r
}

func (u user) tries(args ...string) result { u.t.Helper(); return u.finish(u.plugin(args...)) }
func (u user) runs(args ...string) result  { u.t.Helper(); return u.tries(args...).exits(0) }
func (u user) fails(args ...string) result { u.t.Helper(); return u.tries(args...).exits(1) }

func (r result) exits(code int) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("%s exited with %d, want %d:\n%s%s", r.args, r.code, code, r.stdout, r.stderr)
	}
	return r
}

// words is all that was printed, with one space between words.
func (r result) words() string { return strings.Join(strings.Fields(r.stdout+r.stderr), " ") }

func (r result) says(phrases ...string) result {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.words(), phrase) {
			r.t.Errorf("%s does not say %q:\n%s%s", r.args, phrase, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) omits(phrases ...string) result {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(r.words(), phrase) {
			r.t.Errorf("%s says %q:\n%s%s", r.args, phrase, r.stdout, r.stderr)
		}
	}
	return r
}

func decode[T any](r result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
		r.t.Fatalf("%s: %v in:\n%s", r.args, err, r.stdout)
	}
	return value
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func file(t testing.TB, name, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), name), text)
}

func sample(name string) string { return testbed.Path("config/samples/" + name + ".yaml") }

const header = "apiVersion: limiter.dev/v1\nkind: RateLimitPolicy\n"

// policyFor has these further fields in its spec.
func policyFor(name, service, fields string) string {
	return fmt.Sprintf(header+"metadata: {name: %s}\nspec: {targetRefs: [{name: %s}], %s}\n", name, service, fields)
}

func policy(fields string) string { return policyFor("shop", "shop", fields) }
