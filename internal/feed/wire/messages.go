package wire

import (
	"encoding/json"

	"github.com/limiter-operator/limiter/internal/store"
)

// A Snapshot is all that one sidecar needs. Each replaces the one before.
//
// Sidecars outlive upgrades of the manager, so fields are only ever added, and
// a reader passes over those it does not know. Policy.Spec alone is read strictly.
type Snapshot struct {
	// Namespace is the pod's namespace, and so that of all its policies.
	Namespace string   `json:"namespace"`
	Policies  []Policy `json:"policies,omitempty"`
	// Redis says how to reach the shared counters. A pod without policies is not told.
	Redis store.Settings `json:"redis,omitzero"`
	// TrustedProxies is the installation's default, for ports without a policy.
	TrustedProxies []string `json:"trustedProxies,omitempty"`
}

// A Policy is one RateLimitPolicy as it applies to one pod.
type Policy struct {
	Name       string `json:"name"`
	UID        string `json:"uid"`
	Generation int64  `json:"generation"`
	// Ports are the pod's ports that the policy's targets lead to.
	Ports []uint16 `json:"ports"`
	// Pods counts the ready pods behind the targets. Without Redis they divide each limit.
	Pods int `json:"pods"`
	// Spec is a v1.RateLimitPolicySpec with the installation's defaults filled in.
	// A sidecar that cannot read or compile it keeps the last one it could.
	Spec json.RawMessage `json:"spec"`
}

// A Report is a sidecar's whole state. Each replaces the one before.
type Report struct {
	Policies []PolicyState `json:"policies,omitempty"`
	// Intercepted lists the pod's ports whose connections come to the sidecar.
	Intercepted []uint16 `json:"intercepted,omitempty"`
	// NotHTTP lists inspected ports that carry another protocol.
	NotHTTP []uint16 `json:"notHTTP,omitempty"`
	// StoreError says why Redis cannot be used. It is empty while it can.
	StoreError string `json:"storeError,omitempty"`
}

// A PolicyState is what a sidecar has made of one policy of its latest snapshot.
type PolicyState struct {
	UID string `json:"uid"`
	// Generation is the one being enforced, or 0 for none.
	Generation int64 `json:"generation"`
	// Ports are those on which it is enforced.
	Ports []uint16 `json:"ports,omitempty"`
	// Problem says why the snapshot's generation is not the one enforced.
	Problem string `json:"problem,omitempty"`
	// Lockouts counts those that this sidecar has started. A change tells the
	// manager to read them from Redis.
	Lockouts uint64 `json:"lockouts,omitempty"`
	// UntrustedProxy is the address of a peer that seems to forward for many
	// clients, which the policy counts as one because it does not trust that peer.
	UntrustedProxy string `json:"untrustedProxy,omitempty"`
}

// A Sidecar is one that is connected to a manager.
type Sidecar struct {
	// Namespace and Pod name its pod, and UID is that pod's.
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	UID       string `json:"uid"`
	// Report is nil once it has disconnected.
	Report *Report `json:"report,omitempty"`
}

// Changes are what one manager tells the leader of its sidecars. The first lists them all.
type Changes struct {
	Sidecars []Sidecar `json:"sidecars,omitempty"`
}
