package plugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/limiter-operator/limiter/api/v1"
)

type lockout struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	v1.Lockout
	SecondsLeft int64 `json:"secondsLeft"`
	// Ended is for --watch.
	Ended bool `json:"ended,omitempty"`
}

type lockoutList struct {
	// Active also counts those that status does not list.
	Active int       `json:"active"`
	Items  []lockout `json:"items"`
}

func (p *plugin) lockoutsCommand() *cobra.Command {
	var follow bool
	c := &cobra.Command{
		Use: "lockouts [POLICY]", Short: "List the clients that are locked out", Args: cobra.MaximumNArgs(1), ValidArgsFunction: p.completePolicies,
		RunE: func(cmd *cobra.Command, args []string) error {
			return p.lockouts(cmd.Context(), strings.Join(args, ""), follow)
		},
	}
	p.addAllNamespaces(c)
	c.Flags().BoolVarP(&follow, "watch", "w", false, "Then print each lockout that begins or ends")
	return c
}

func lockoutsOf(policy *v1.RateLimitPolicy) (all []lockout) {
	for _, l := range policy.Status.Lockouts {
		all = append(all, lockout{Namespace: policy.Namespace, Policy: policy.Name, Lockout: l, SecondsLeft: max(0, l.Until.Unix()-time.Now().Unix())})
	}
	return all
}

func (p *plugin) noteUnlisted(policy *v1.RateLimitPolicy) {
	if s := &policy.Status; int(s.ActiveLockouts) > len(s.Lockouts) {
		p.warn("Note: %s/%s has %d lockouts, and its status lists only the newest %d.", policy.Namespace, policy.Name, s.ActiveLockouts, len(s.Lockouts))
	}
}

func (p *plugin) lockouts(ctx context.Context, name string, follow bool) error {
	c, err := p.connect()
	if err != nil {
		return err
	}
	policies, err := c.policies(ctx, name)
	if err != nil {
		return err
	}
	list := lockoutList{Items: []lockout{}}
	for i := range policies.Items {
		policy := &policies.Items[i]
		list.Items, list.Active = append(list.Items, lockoutsOf(policy)...), list.Active+int(policy.Status.ActiveLockouts)
		p.noteUnlisted(policy)
	}
	switch {
	case follow:
		return p.watchLockouts(ctx, c, name, policies)
	case p.format != "":
		return encode(p, list)
	case len(list.Items) == 0:
		p.warn("No lockouts %s.", c.where())
		return nil
	default:
		return p.printLockouts(list.Items, map[int]int{})
	}
}

// printLockouts begins with a heading if the table has no widths yet.
func (p *plugin) printLockouts(lockouts []lockout, widths map[int]int) error {
	if p.format != "" {
		for _, l := range lockouts {
			if p.format == "yaml" {
				p.say("---")
			}
			if err := encode(p, l); err != nil {
				return err
			}
		}
		return nil
	}
	var rows [][]string
	if len(widths) == 0 {
		rows = append(rows, []string{"NAMESPACE", "POLICY", fmt.Sprintf("%-16s", "ID"), "RULE", "LIMIT", "STRIKES", "LEFT ", "CLIENT"})
	}
	for _, l := range lockouts {
		left := duration.HumanDuration(time.Duration(l.SecondsLeft) * time.Second)
		if l.Ended {
			left = "ended"
		} else if l.Shadow {
			left += " (shadow)"
		}
		rows = append(rows, []string{l.Namespace, l.Policy, l.ID, l.Rule, l.Limit, strconv.Itoa(int(l.Strikes)), left, l.Client})
	}
	for i := 0; i < len(rows) && !p.allNamespaces; i++ {
		rows[i] = rows[i][1:]
	}
	p.moreRows(widths, rows)
	return nil
}

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

func (f watchFunc) WatchWithContext(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	return f(ctx, o)
}

func (p *plugin) watchLockouts(ctx context.Context, c *cluster, name string, policies *v1.RateLimitPolicyList) error {
	shown, widths := map[client.ObjectKey]map[string]lockout{}, map[int]int{}
	changes := func(policy *v1.RateLimitPolicy) (changed []lockout) {
		key, now := client.ObjectKeyFromObject(policy), map[string]lockout{}
		for _, l := range slices.Backward(lockoutsOf(policy)) {
			if old, ok := shown[key][l.ID]; !ok || !old.Until.Equal(&l.Until) {
				changed = append(changed, l)
			}
			now[l.ID] = l
		}
		// One that a full list has no room for has not ended.
		for _, id := range slices.Sorted(maps.Keys(shown[key])) {
			if l := shown[key][id]; now[id].ID == "" && (len(now) == int(policy.Status.ActiveLockouts) || l.Until.Time.Before(time.Now())) {
				l.Ended, l.SecondsLeft = true, 0
				changed = append(changed, l)
			}
		}
		shown[key] = now
		return changed
	}
	var first []lockout
	for i := range policies.Items {
		first = append(first, changes(&policies.Items[i])...)
	}
	if err := p.printLockouts(first, widths); err != nil {
		return err
	}

	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, policies.ResourceVersion, watchFunc(func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
		options := c.selecting(name)
		options.Raw = &o
		return c.Watch(ctx, new(v1.RateLimitPolicyList), options)
	}))
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		policy, ok := event.Object.(*v1.RateLimitPolicy)
		if !ok {
			return apierrors.FromObject(event.Object)
		} else if event.Type == watch.Deleted {
			policy.Status = v1.RateLimitPolicyStatus{}
		}
		if len(shown[client.ObjectKeyFromObject(policy)]) < v1.MaxListedLockouts {
			p.noteUnlisted(policy)
		}
		if err := p.printLockouts(changes(policy), widths); err != nil {
			return err
		}
	}
	return nil
}
