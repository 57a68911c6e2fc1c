// Command demo shows Limiter at work, with real parts on loopback and no cluster.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/limiter-operator/limiter/internal/testbed"
)

func main() {
	keep := flag.Bool("keep", false, "leave everything running until Ctrl-C")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	s := new(stage)
	err := s.start(ctx)
	if err == nil {
		err = s.show(ctx)
	}
	if err == nil && *keep {
		fmt.Printf("\nIt is all still running. In another terminal:\n\n  export KUBECONFIG=%s PATH=%s:$PATH\n"+
			"  curl -i http://%s/books\n  kubectl edit rlp bookshop\n  kubectl ratelimit lockouts\n  kubectl ratelimit unlock bookshop --all\n\nCtrl-C ends it.\n",
			s.plane.Kubeconfig, toolPath(), s.shops[0])
		<-ctx.Done()
	}
	s.stop()
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func toolPath() string {
	kubectl, _ := exec.LookPath("kubectl")
	return testbed.Path("bin") + ":" + strings.TrimSuffix(kubectl, "/kubectl")
}

func (s *stage) show(ctx context.Context) error {
	const sample = "config/samples/bookshop.yaml"
	fmt.Println("\n# The policy allows 3 requests in 10 s for /books, and then locks the client out for a minute.")
	for _, command := range []string{"apply -f " + sample, "wait --for=condition=Ready rlp/bookshop"} {
		if err := s.kubectl(ctx, command); err != nil {
			return err
		}
	}

	fmt.Println("\n# The requests go to two pods by turns, and share one count.")
	for i, want := range []int{200, 200, 200, 429, 429} {
		if err := s.send(ctx, i%2, http.MethodGet, "/books", want); err != nil {
			return err
		}
	}

	fmt.Println("\n# The lockout is in the policy's status.")
	for _, command := range []string{"wait --for=jsonpath={.status.activeLockouts}=1 rlp/bookshop", "get rlp", "ratelimit lockouts"} {
		if err := s.kubectl(ctx, command); err != nil {
			return err
		}
	}

	fmt.Println("\n# An order is sent twice with one Idempotency-Key. It is placed once, and the retry gets the same answer.")
	for pod := range 2 {
		if err := s.send(ctx, pod, http.MethodPost, "/orders", 201); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) kubectl(ctx context.Context, command string) error {
	fmt.Println("$ kubectl", command)
	cmd := exec.CommandContext(ctx, "kubectl", strings.Fields(command)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = testbed.Path("."), os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.plane.Kubeconfig, "KUBECACHEDIR="+s.dir, "PATH="+toolPath()+":"+os.Getenv("PATH"))
	return cmd.Run()
}

func (s *stage) send(ctx context.Context, pod int, method, path string, want int) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.shops[pod]+path, nil)
	if err != nil {
		return err
	}
	request.Header = http.Header{"X-User-Id": {"alice"}, "Idempotency-Key": {"basket-7"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	note := ""
	for _, name := range []string{"RateLimit", "Retry-After", "Idempotent-Replayed"} {
		if value := response.Header.Get(name); value != "" {
			note = name + ": " + value
		}
	}
	fmt.Println(strings.TrimSpace(fmt.Sprintf("%s %s  pod %d  %d  %-35s %s", method, path, pod+1, response.StatusCode, strings.TrimSpace(string(body)), note)))
	if response.StatusCode != want {
		return fmt.Errorf("that should have been %d", want)
	}
	return nil
}
