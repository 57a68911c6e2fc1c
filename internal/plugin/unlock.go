package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/limiter-operator/limiter/api/v1"
)

var idSyntax = regexp.MustCompile(`^[0-9a-f]{16}$`)

type unlockOptions struct {
	policy, client string
	ids            []string
	all            bool
	timeout        time.Duration
}

type unlocked struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	// IDs is "all" for --all.
	IDs []string `json:"ids"`
	// Done is false if the manager was not waited for.
	Done bool `json:"done"`
}

func (p *plugin) unlockCommand() *cobra.Command {
	var o unlockOptions
	c := &cobra.Command{
		Use: "unlock [POLICY] (ID... | --client CLIENT | --all)", Short: "Lift lockouts, with their strikes and counters", ValidArgsFunction: p.completePolicies,
		Example: "  kubectl ratelimit unlock 3f9a0c1d2e4b5a67\n  kubectl ratelimit unlock --client 203.0.113.7\n  kubectl ratelimit unlock shop --all",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && !idSyntax.MatchString(args[0]) {
				o.policy, args = args[0], args[1:]
			}
			if i := slices.IndexFunc(args, func(id string) bool { return !idSyntax.MatchString(id) }); i >= 0 {
				return fmt.Errorf("%q is not an id; kubectl ratelimit lockouts lists them, or use --client", args[i])
			}
			switch o.ids = args; {
			case len(slices.DeleteFunc([]bool{len(args) > 0, o.client != "", o.all}, func(given bool) bool { return !given })) != 1:
				return errors.New("give either ids, --client or --all")
			case o.all && o.policy == "":
				return errors.New("--all needs the name of a policy")
			case o.client == "[redacted]":
				return errors.New("a redacted client can be unlocked by its id only")
			}
			return p.unlock(cmd.Context(), &o)
		},
	}
	c.Flags().StringVar(&o.client, "client", "", "A client as lockouts shows it, one part of it, or an address in its network")
	c.Flags().BoolVar(&o.all, "all", false, "All lockouts of the policy, listed or not")
	c.Flags().DurationVar(&o.timeout, "timeout", 30*time.Second, "How long to wait for the manager; 0 does not")
	return c
}

func namesClient(label, wanted string) bool {
	addr, _ := netip.ParseAddr(wanted)
	return label == wanted || slices.ContainsFunc(strings.Split(label, ", "), func(part string) bool {
		network, _ := netip.ParsePrefix(part)
		return part == wanted || network.Contains(addr)
	})
}

func isListed(policy *v1.RateLimitPolicy, id string) bool {
	return slices.ContainsFunc(policy.Status.Lockouts, func(l v1.Lockout) bool { return l.ID == id })
}

// choose gives the ids to lift in one policy.
func (o *unlockOptions) choose(policy *v1.RateLimitPolicy) (ids []string) {
	s := &policy.Status
	if o.all {
		return []string{"all"}
	} else if o.policy != "" && len(o.ids) > 0 && int(s.ActiveLockouts) > len(s.Lockouts) {
		return o.ids // they may be among those that status does not list
	}
	for _, l := range s.Lockouts {
		if slices.Contains(o.ids, l.ID) || o.client != "" && namesClient(l.Client, o.client) {
			ids = append(ids, l.ID)
		}
	}
	return ids
}

func (p *plugin) unlock(ctx context.Context, o *unlockOptions) error {
	c, err := p.connect()
	if err != nil {
		return err
	}
	policies, err := c.policies(ctx, o.policy)
	if err != nil {
		return err
	}
	var all []unlocked
	unknown, advice := slices.Clone(o.ids), ""
	for i := range policies.Items {
		policy := &policies.Items[i]
		if ids := o.choose(policy); len(ids) > 0 {
			all = append(all, unlocked{policy.Namespace, policy.Name, ids, o.timeout > 0})
			unknown = slices.DeleteFunc(unknown, func(id string) bool { return slices.Contains(ids, id) })
		}
		if s := &policy.Status; !o.all && int(s.ActiveLockouts) > len(s.Lockouts) {
			p.noteUnlisted(policy)
			advice = "; one that is not listed can be lifted by policy and id, or with --all"
			if o.policy != "" && slices.ContainsFunc(o.ids, func(id string) bool { return !isListed(policy, id) }) {
				p.warn("Note: for an id that is not listed, only the Events say whether it had a lockout; see: kubectl -n %s events --for rlp/%s", policy.Namespace, policy.Name)
			}
		}
	}
	if len(all) == 0 || len(unknown) > 0 {
		return fmt.Errorf("no lockout of %s%s is listed %s%s", strings.Join(unknown, ", "), o.client, c.where(), advice)
	}

	for _, u := range all {
		if err := c.command(ctx, u, o.timeout); err != nil {
			return err
		}
		if verb := map[bool]string{true: "lifted", false: "asked to lift"}[u.Done]; p.format == "" {
			p.say("%s: %s %s", u.Policy, verb, strings.Join(u.IDs, ", "))
		}
	}
	if p.format != "" {
		return encode(p, all)
	}
	return nil
}

// command adds to the annotation, and waits for the manager to remove it.
func (c *cluster) command(ctx context.Context, u unlocked, timeout time.Duration) error {
	key := client.ObjectKey{Namespace: u.Namespace, Name: u.Policy}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var policy v1.RateLimitPolicy
		if err := c.Get(ctx, key, &policy); err != nil {
			return err
		}
		patch := client.MergeFromWithOptions(policy.DeepCopy(), client.MergeFromWithOptimisticLock{})
		metav1.SetMetaDataAnnotation(&policy.ObjectMeta, v1.UnlockAnnotation,
			strings.TrimPrefix(policy.Annotations[v1.UnlockAnnotation]+","+strings.Join(u.IDs, ","), ","))
		return c.Patch(ctx, &policy, patch)
	})
	if err != nil || timeout <= 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		var policy v1.RateLimitPolicy
		err := c.Get(ctx, key, &policy)
		return !metav1.HasAnnotation(policy.ObjectMeta, v1.UnlockAnnotation), err
	})
	if ctx.Err() != nil {
		return fmt.Errorf("the manager has not acted within %v, and will when it can; see: kubectl ratelimit check -n %s", timeout, u.Namespace)
	}
	return err
}
