package plugin

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/policyfile"
	"github.com/limiter-operator/limiter/internal/targets"
)

// policiesFor gives the cluster's policies for a request, not yet compiled.
func (p *plugin) policiesFor(ctx context.Context, name string, u *url.URL) ([]policyfile.Document, error) {
	c, err := p.connect()
	if err != nil {
		return nil, err
	}
	labels := strings.Split(u.Hostname(), ".")
	if len(labels) > 2 && labels[2] == "svc" {
		c.namespace = labels[1]
	}
	policies, err := c.policies(ctx, "")
	if err != nil {
		return nil, err
	}
	var services corev1.ServiceList
	if err := c.List(ctx, &services, client.InNamespace(c.namespace)); err != nil {
		return nil, err
	}

	applies := func(*v1.RateLimitPolicy) bool { return true }
	if i := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return s.Name == cmp.Or(name, labels[0]) }); i >= 0 {
		if applies, err = c.appliesTo(ctx, &services.Items[i], services.Items, u.Port()); err != nil {
			return nil, err
		}
	} else if name != "" {
		return nil, fmt.Errorf("there is no Service %s %s", name, c.where())
	} else {
		p.warn("Note: the URL names no Service, so these are all policies %s. Choose one with --service.", c.where())
	}
	var documents []policyfile.Document
	for i := range policies.Items {
		if policy := &policies.Items[i]; applies(policy) {
			documents = append(documents, policyfile.Document{Where: "policy " + policy.Name, Object: policy})
		}
	}
	return documents, nil
}

// appliesTo follows a Service's port to a pod, since a policy of any Service that leads to the same place applies.
func (c *cluster) appliesTo(ctx context.Context, service *corev1.Service, all []corev1.Service, port string) (func(*v1.RateLimitPolicy) bool, error) {
	ports := targets.ServicePorts(service, "")
	if len(ports) == 0 {
		return nil, fmt.Errorf("the Service %s has no TCP port", service.Name)
	}
	chosen := ports[max(0, slices.IndexFunc(ports, func(p corev1.ServicePort) bool { return strconv.Itoa(int(p.Port)) == cmp.Or(port, "80") }))]
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(c.namespace), client.MatchingLabels(service.Spec.Selector), client.Limit(1)); err != nil {
		return nil, err
	}
	if len(pods.Items) == 0 || !targets.HasSelector(service) {
		return func(policy *v1.RateLimitPolicy) bool {
			return slices.ContainsFunc(policy.Spec.TargetRefs, func(ref v1.TargetRef) bool {
				return ref.Name == service.Name && (ref.SectionName == "" || ref.SectionName == chosen.Name)
			})
		}, nil
	}
	pod := &pods.Items[0]
	return func(policy *v1.RateLimitPolicy) bool {
		return slices.Contains(targets.Ports(policy.Spec.TargetRefs, selectors(all, pod), pod), targets.PodPort(chosen, pod))
	}, nil
}

// selectors gives the Services that select a pod.
func selectors(services []corev1.Service, pod *corev1.Pod) (selecting []*corev1.Service) {
	for i := range services {
		if s := &services[i]; s.Namespace == pod.Namespace && targets.Selects(s, pod) {
			selecting = append(selecting, s)
		}
	}
	return selecting
}
