// Package plugin is kubectl ratelimit. It uses nothing but its user's own access to the API server.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes/scheme"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the ways of logging in that kubectl has
	"sigs.k8s.io/controller-runtime/pkg/client"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/version"
)

// A plugin is what all commands share.
type plugin struct {
	kube          *genericclioptions.ConfigFlags
	allNamespaces bool
	format        format
	out, errOut   io.Writer
}

// errReported fails a command that has printed why.
var errReported = errors.New("reported")

// Main runs the command line, and gives the exit code.
func Main() int {
	crlog.SetLogger(logr.Discard())
	p := &plugin{kube: genericclioptions.NewConfigFlags(true), out: os.Stdout, errOut: os.Stderr}
	root := &cobra.Command{
		Use: "kubectl-ratelimit", Short: "See and lift lockouts, and try out RateLimitPolicies", Version: version.String(),
		Annotations:  map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ratelimit"},
		SilenceUsage: true, SilenceErrors: true,
	}
	p.kube.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VarP(&p.format, "output", "o", "Output format: json or yaml")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	root.AddCommand(p.lockoutsCommand(), p.unlockCommand(), p.validateCommand(), p.explainCommand(), p.simulateCommand(), p.checkCommand(), p.versionCommand())

	// kubectl's thirty flags would bury a command's own.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}",
		"  -o, --output json|yaml, and those of kubectl, such as -n, --context and --kubeconfig", 1))

	// kubectl completes a plugin's words by running a program of this name, for which a link will do.
	if filepath.Base(os.Args[0]) == "kubectl_complete-ratelimit" {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	err := root.Execute()
	if meta.IsNoMatchError(err) {
		err = errors.New("this cluster has no RateLimitPolicy; install Limiter first")
	}
	if err != nil && !errors.Is(err, errReported) {
		for line := range strings.SplitSeq("error: "+err.Error(), "\n") {
			p.warn("%s", line)
		}
	}
	if err != nil {
		return 1
	}
	return 0
}

func (p *plugin) versionCommand() *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		if p.format != "" {
			return encode(p, map[string]string{"version": version.String()})
		}
		p.say("%s", version.String())
		return nil
	}}
}

func (p *plugin) addAllNamespaces(c *cobra.Command) {
	c.Flags().BoolVarP(&p.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
}

// A cluster is the API server, and the namespace to look in, which is empty for all.
type cluster struct {
	client.WithWatch
	namespace string
}

func (p *plugin) connect() (*cluster, error) {
	config, err := p.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // the default of 5 would hold up check -A, which reads each namespace
	c := new(cluster)
	if !p.allNamespaces {
		if c.namespace, _, err = p.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
			return nil, err
		}
	}
	if err := v1.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	c.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: scheme.Scheme})
	return c, err
}

// policies gives the one with this name, or all if it is empty.
func (c *cluster) policies(ctx context.Context, name string) (*v1.RateLimitPolicyList, error) {
	list := new(v1.RateLimitPolicyList)
	if err := c.List(ctx, list, c.selecting(name)); err != nil {
		return nil, err
	}
	if name != "" && len(list.Items) == 0 {
		return nil, fmt.Errorf("there is no policy %s %s", name, c.where())
	}
	return list, nil
}

func (c *cluster) selecting(name string) *client.ListOptions {
	options := &client.ListOptions{Namespace: c.namespace}
	if name != "" {
		client.MatchingFields{"metadata.name": name}.ApplyToList(options)
	}
	return options
}

func (c *cluster) where() string {
	if c.namespace == "" {
		return "in any namespace"
	}
	return "in namespace " + c.namespace
}

// completePolicies offers the policies' names, and after one the ids of its lockouts.
func (p *plugin) completePolicies(cmd *cobra.Command, args []string, _ string) (words []string, _ cobra.ShellCompDirective) {
	c, err := p.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	list, err := c.policies(cmd.Context(), "")
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	for _, policy := range list.Items {
		if len(args) == 0 {
			words = append(words, policy.Name)
		} else if policy.Name == args[0] && cmd.Name() == "unlock" {
			for _, l := range policy.Status.Lockouts {
				words = append(words, cobra.CompletionWithDesc(safe(l.ID), safe(l.Client)))
			}
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}
