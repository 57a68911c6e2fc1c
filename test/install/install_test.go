//go:build e2e

// Package install tests the project as go install gets it. It needs the module proxy, so it runs outside the node.
package install

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limiter-operator/limiter/internal/testbed"
	"github.com/limiter-operator/limiter/internal/testbed/bookshop"
)

func TestGoInstallGivesAProxyThatEnforces(t *testing.T) {
	const module = "github.com/limiter-operator/limiter"
	dir := t.TempDir()
	repository := filepath.Join(dir, "limiter.git")
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "GONOPROXY=github.com/limiter-operator", "GONOSUMDB=*", "GIT_ALLOW_PROTOCOL=file",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s %s: %v", program, args, err)
		}
		return strings.TrimSpace(string(out))
	}
	// The commit is of the files as they are now, in a repository of the test's own.
	run("git", "init", "-q", "--bare", repository)
	git := []string{"--git-dir", repository, "--work-tree", testbed.Path("."), "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"}
	run("git", append(git, "add", "-A")...)
	run("git", append(git, "commit", "-qm", "Test")...)
	run("go", "install", module+"/cmd/limiter-proxy@"+run("git", append(git, "rev-parse", "HEAD")...))

	app, listen := httptest.NewServer(bookshop.New("shop")), testbed.FreeAddress()
	defer app.Close()
	p, err := testbed.Start(filepath.Join(dir, "limiter-proxy"), "--policy", testbed.Path("config/samples/minimal.yaml"), "--listen", listen, "--upstream", app.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Stop()
	if err := p.AwaitPort(t.Context(), listen); err != nil {
		t.Fatal(err)
	}
	for i := range 101 {
		if _, err := testbed.Get("http://" + listen); i < 100 && err != nil || i == 100 && (err == nil || !strings.Contains(err.Error(), "429")) {
			t.Fatalf("request %d got %v", i+1, err)
		}
	}
}
