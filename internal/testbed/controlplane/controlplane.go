// Package controlplane runs a real API server with Limiter's manifests in it. There is no
// kubelet, so its caller runs the manager and the sidecars as plain processes.
package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	authv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/limiter-operator/limiter/internal/manager"
	"github.com/limiter-operator/limiter/internal/testbed"
)

// Where config/ puts the manager.
const (
	Namespace = "limiter-system"
	Name      = "limiter"
)

// A Plane is an API server and its etcd.
type Plane struct {
	client.Client
	// Admin may do anything, and Manager what the manager's RBAC allows.
	Admin, Manager *rest.Config
	// Kubeconfig and ManagerKubeconfig are files that say the same.
	Kubeconfig, ManagerKubeconfig string
	// Webhooks is the address at which the API server calls the manager.
	Webhooks string

	env *envtest.Environment
	dir string
}

// Start runs the programs on PATH.
func Start(ctx context.Context) (_ *Plane, err error) {
	p := &Plane{Webhooks: testbed.FreeAddress(), env: &envtest.Environment{
		CRDDirectoryPaths: []string{testbed.Path("config/crd")}, ErrorIfCRDPathMissing: true, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
	}}
	plane := &p.env.ControlPlane
	plane.Etcd = new(envtest.Etcd)
	for name, path := range map[string]*string{"etcd": &plane.Etcd.Path, "kube-apiserver": &plane.GetAPIServer().Path, "kubectl": &plane.KubectlPath} {
		if *path, err = exec.LookPath(name); err != nil {
			return nil, fmt.Errorf("%w; make test fetches it", err)
		}
	}
	plane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.96.0.0/16")
	if p.dir, err = os.MkdirTemp("", "limiter-plane"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Stop()
		}
	}()
	if p.Admin, err = p.env.Start(); err != nil {
		return nil, err
	}
	if p.Client, err = client.New(p.Admin, client.Options{Scheme: manager.Scheme()}); err != nil {
		return nil, err
	}
	p.Kubeconfig = filepath.Join(p.dir, "admin.kubeconfig")
	if err := os.WriteFile(p.Kubeconfig, p.env.KubeConfig, 0o600); err != nil {
		return nil, err
	}
	if p.Manager, p.ManagerKubeconfig, err = p.AddUser("system:serviceaccount:" + Namespace + ":" + Name); err != nil {
		return nil, err
	}
	return p, p.install(ctx)
}

// AddUser gives the config and the kubeconfig file of a user who has no rights yet.
func (p *Plane) AddUser(name string) (*rest.Config, string, error) {
	user, err := p.env.AddUser(envtest.User{Name: name}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, "", err
	}
	text, err := user.KubeConfig()
	path := filepath.Join(p.dir, strings.ReplaceAll(name, ":", "-")+".kubeconfig")
	return user.Config(), path, errors.Join(err, os.WriteFile(path, text, 0o600))
}

// Stop ends the programs and removes their files.
func (p *Plane) Stop() {
	_ = p.env.Stop()
	_ = os.RemoveAll(p.dir)
}

func (p *Plane) install(ctx context.Context) error {
	for _, file := range []string{"namespace.yaml", "rbac/rbac.yaml", "manager/manager.yaml", "manager/webhooks.yaml"} {
		text, err := os.ReadFile(testbed.Path("config/" + file))
		if err != nil {
			return err
		}
		for _, path := range []string{"/inject", "/validate"} {
			service := fmt.Sprintf("service: {name: %s, namespace: %q, path: %s}", Name, Namespace, path)
			text = bytes.ReplaceAll(text, []byte(service), []byte("url: https://"+p.Webhooks+path))
		}
		if err := p.ApplyYAML(ctx, "", string(text)); err != nil {
			return err
		}
	}
	return nil
}

// ApplyYAML applies objects, as kubectl does on the server. A namespace that is not empty replaces theirs.
func (p *Plane) ApplyYAML(ctx context.Context, namespace, text string, options ...client.ApplyOption) error {
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if len(object.Object) == 0 {
			continue
		}
		if namespace != "" {
			object.SetNamespace(namespace)
		}
		if err := p.Apply(ctx, client.ApplyConfigurationFromUnstructured(&object), append(options, client.FieldOwner("test"), client.ForceOwnership)...); err != nil {
			return err
		}
	}
}

// AddNamespace creates one with its service account.
func (p *Plane) AddNamespace(ctx context.Context, name string, labels map[string]string) error {
	return errors.Join(
		p.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}),
		p.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}}))
}

// AppPort is the port of the pods that NewPod gives.
const AppPort = 8080

// AddService creates a Service for the pods of an application.
func (p *Plane) AddService(ctx context.Context, namespace, app string) error {
	return p.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": app},
			Ports:    []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(AppPort)}},
		},
	})
}

// NewPod gives a pod of an application.
func NewPod(namespace, name, app string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			ServiceAccountName: "default",
			Containers:         []corev1.Container{{Name: "app", Image: app, Ports: []corev1.ContainerPort{{ContainerPort: AppPort}}}},
		},
	}
}

// RunPod creates a pod, and marks it as running and ready in the kubelet's place.
func (p *Plane) RunPod(ctx context.Context, pod *corev1.Pod) error {
	if err := p.Create(ctx, pod); err != nil {
		return err
	}
	pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, net.IPv4(127, 0, 0, 1).String()
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return p.Status().Update(ctx, pod)
}

// Token gives the token that the kubelet would mount into a pod for an audience.
func (p *Plane) Token(ctx context.Context, pod *corev1.Pod, audience string) (string, error) {
	request := &authv1.TokenRequest{Spec: authv1.TokenRequestSpec{
		Audiences: []string{audience}, ExpirationSeconds: new(int64(24 * 3600)),
		BoundObjectRef: &authv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	err := p.SubResource("token").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "default"}}, request)
	return request.Status.Token, err
}

// CA gives the manager's, once one has started.
func (p *Plane) CA(ctx context.Context) ([]byte, error) {
	var secret corev1.Secret
	err := p.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: Name + "-keys"}, &secret)
	return secret.Data[manager.CAKey], err
}
