package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types of a policy's conditions.
const (
	// ConditionAccepted is true when the policy compiles and a target exists.
	ConditionAccepted = "Accepted"
	// ConditionReady is true when every running pod behind the targets has confirmed this generation.
	ConditionReady = "Ready"
	// ConditionStoreAvailable is true when the sidecars reach Redis.
	ConditionStoreAvailable = "StoreAvailable"
)

// The reasons for which a condition is false.
const (
	ReasonInvalid            = "Invalid"
	ReasonTargetNotFound     = "TargetNotFound"
	ReasonNotAccepted        = "NotAccepted"
	ReasonNoPods             = "NoPods"
	ReasonSidecarMissing     = "SidecarMissing"
	ReasonSidecarOutdated    = "SidecarOutdated"
	ReasonPortNotIntercepted = "PortNotIntercepted"
	ReasonNotHTTP            = "NotHTTP"
	ReasonPropagating        = "Propagating"
	ReasonUnreachable        = "Unreachable"
)

// MaxListedLockouts is how many lockouts a status lists.
const MaxListedLockouts = 100

// RateLimitPolicyStatus is what the sidecars have made of a policy.
type RateLimitPolicyStatus struct {
	// The generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Accepted, Ready and StoreAvailable.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The names in spec.targetRefs, joined by commas for kubectl get.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Targets string `json:"targets,omitempty"`

	// How many sidecars enforce the policy.
	// +optional
	Proxies Proxies `json:"proxies"`

	// How many lockouts are in force.
	// +optional
	ActiveLockouts int32 `json:"activeLockouts"`

	// The newest 100 of them, newest first.
	// +optional
	// +kubebuilder:validation:MaxItems=100
	// +listType=atomic
	Lockouts []Lockout `json:"lockouts,omitempty"`
}

// Proxies counts a policy's sidecars.
type Proxies struct {
	// Running pods behind the targets.
	// +optional
	Expected int32 `json:"expected"`

	// Those whose sidecar has confirmed this generation.
	// +optional
	Programmed int32 `json:"programmed"`
}

// Lockout is one client that is locked out.
type Lockout struct {
	// Names the lockout in the limiter.dev/unlock annotation. It reveals nothing of the client.
	// +kubebuilder:validation:MaxLength=32
	ID string `json:"id"`

	// The rule, unless the limit is one of spec.limits.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Rule string `json:"rule,omitempty"`

	// The limit that the client exceeded.
	// +kubebuilder:validation:MaxLength=63
	Limit string `json:"limit"`

	// The parts of the client's key, with [redacted] in place of secret ones.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Client string `json:"client,omitempty"`

	// 1 for a first lockout, 2 for the next within forgetAfter, and so on.
	// +optional
	Strikes int32 `json:"strikes,omitempty"`

	// When it began.
	Since metav1.Time `json:"since"`

	// When it ends.
	Until metav1.Time `json:"until"`

	// The limit is in Shadow mode, so the lockout binds nobody.
	// +optional
	Shadow bool `json:"shadow,omitempty"`
}
