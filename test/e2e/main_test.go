//go:build e2e

// Package e2e tests a release on a real cluster. hack/e2e runs it.
package e2e

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/limiter-operator/limiter/internal/manager"
)

const system = "limiter-system"

var (
	dist      = flag.String("dist", "", "the folder with the packaged chart, install.yaml and the plugin")
	api       client.Client
	clientset *kubernetes.Clientset
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := setUp(); err != nil {
		describe()
		log.Fatal(err)
	}
	code := m.Run()
	if code != 0 {
		describe()
	}
	os.Exit(code)
}

func setUp() error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS = -1
	if api, err = client.New(config, client.Options{Scheme: manager.Scheme()}); err != nil {
		return err
	}
	if clientset, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if _, err := run(clientPod, "kubectl", "apply", "-f", "-"); err != nil {
		return err
	}
	if err := helm("install"); err != nil {
		return err
	}
	_, err = run("", "kubectl", "-n", "default", "wait", "--for=condition=Ready", "pod/client", "--timeout=2m")
	return err
}

const clientPod = `
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: default}
spec:
  containers:
  - {name: client, image: "localhost/shop:e2e", args: [--client]}
`

// helm installs or upgrades the packaged chart.
func helm(verb string, more ...string) error {
	charts, err := filepath.Glob(filepath.Join(*dist, "limiter-*.tgz"))
	if err != nil || len(charts) != 1 {
		return fmt.Errorf("-dist holds the charts %q, and must hold one; run make e2e", charts)
	}
	_, err = run("", "helm", append([]string{verb, "limiter", charts[0], "-n", system, "--create-namespace", "--wait", "--timeout=3m",
		"--set", "redis.image.repository=localhost/redis,redis.image.tag=e2e",
		// A small node must fit every test's pods.
		"--set", "sidecar.resources.requests.cpu=1m"}, more...)...)
	return err
}

func run(stdin, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	// Some versions of kubectl take a manifest that begins with a brace for JSON.
	cmd.Stdin, cmd.Dir = strings.NewReader("---\n"+stdin), *dist
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out), err
}

// describe prints what helps to understand a failure.
func describe() {
	for _, args := range []string{"get pods -A -o wide", "get events -A --field-selector type=Warning", "-n " + system + " logs -l app.kubernetes.io/name=limiter --tail 40 --prefix"} {
		out, _ := run("", "kubectl", strings.Fields(args)...)
		fmt.Println(out)
	}
}
