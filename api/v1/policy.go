package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// UnlockAnnotation lifts lockouts. Its value is a comma-separated list of ids
// from status.lockouts, or "all". The controller acts on it and removes it.
const UnlockAnnotation = "limiter.dev/unlock"

// RateLimitPolicy limits the requests that reach the pods of some Services.
// Every policy that targets a pod's port applies, and a request passes only if
// all of them allow it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=rlp
// +kubebuilder:printcolumn:name="Targets",type=string,JSONPath=`.status.targets`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.proxies.expected`
// +kubebuilder:printcolumn:name="Proxies",type=integer,JSONPath=`.status.proxies.programmed`
// +kubebuilder:printcolumn:name="Lockouts",type=integer,JSONPath=`.status.activeLockouts`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RateLimitPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// What to limit, and how.
	Spec RateLimitPolicySpec `json:"spec"`
	// What the sidecars have made of the policy.
	// +optional
	Status RateLimitPolicyStatus `json:"status,omitzero"`
}

// RateLimitPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type RateLimitPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []RateLimitPolicy `json:"items"`
}

// RateLimitPolicySpec says what to limit, and how.
type RateLimitPolicySpec struct {
	// Services in the policy's namespace. They share its counters.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	TargetRefs []TargetRef `json:"targetRefs"`

	// Enforce (default) or Shadow. A Shadow policy counts and reports, but never
	// refuses, delays, deduplicates or adds headers, unless a limit sets its own mode.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// What happens while Redis does not answer. Local (default) divides each limit
	// among the ready pods, Allow passes every request, and Deny answers 503.
	// +optional
	OnStoreFailure StoreFailure `json:"onStoreFailure,omitempty"`

	// How the client's address is found. Each field defaults to the installation's.
	// +optional
	ClientIP *ClientIP `json:"clientIP,omitempty"`

	// How the Authorization bearer token is verified, for JWTClaim keys and `claims`.
	// +optional
	JWT *JWT `json:"jwt,omitempty"`

	// What a refusal by a limit or a lockout looks like.
	// +optional
	Response *Response `json:"response,omitempty"`

	// Origins whose scripts may read the sidecar's own answers, such as
	// https://shop.example.com, or "*" for any origin without credentials.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=300
	// +listType=atomic
	AllowOrigins []string `json:"allowOrigins,omitempty"`

	// The headers that tell clients their quota: Draft10 (default) for RateLimit and
	// RateLimit-Policy, XRateLimit for X-RateLimit-Limit, -Remaining and -Reset, or None.
	// +optional
	QuotaHeaders QuotaHeaders `json:"quotaHeaders,omitempty"`

	// Requests that match any of these skip the whole policy.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Exempt []Match `json:"exempt,omitempty"`

	// Limits on every request that is not exempt.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=name
	Limits []Limit `json:"limits,omitempty"`

	// The limits of the most specific matching rule apply as well. Paths are compared
	// segment by segment from the left: a literal beats {param} and *, which beat **.
	// Ties go to the match that names methods, then to the one with more other
	// conditions, then to the earlier.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=name
	Rules []Rule `json:"rules,omitempty"`
}

// TargetRef names a Service.
type TargetRef struct {
	// The core API group, "".
	// +optional
	// +kubebuilder:validation:Enum=""
	Group string `json:"group,omitempty"`

	// Service.
	// +optional
	// +kubebuilder:validation:Enum=Service
	Kind string `json:"kind,omitempty"`

	// The Service's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`

	// The name of one of the Service's ports. Default: all its TCP ports.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	SectionName string `json:"sectionName,omitempty"`
}

// Rule gives some requests limits or idempotency of their own.
type Rule struct {
	// Identifies the rule in status and metrics. A new name starts new counters.
	Name Name `json:"name"`

	// The rule's requests: those that match any entry. Default: all.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Match []Match `json:"match,omitempty"`

	// The rule's limits. An empty list lifts those of a broader rule; a rule without
	// the field leaves them in place.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=name
	Limits []Limit `json:"limits,omitzero"`

	// Stops duplicate requests. It is chosen among the rules that declare it, apart
	// from the limits.
	// +optional
	Idempotency *Idempotency `json:"idempotency,omitempty"`
}

// Name names a rule or a limit: letters, digits, '-', '_' and '.'.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][A-Za-z0-9_.-]*$`
type Name string

// Mode says whether limits bind.
//
// +kubebuilder:validation:Enum=Enforce;Shadow
type Mode string

// The modes.
const (
	ModeEnforce Mode = "Enforce"
	ModeShadow  Mode = "Shadow"
)

// StoreFailure says what happens while Redis does not answer.
//
// +kubebuilder:validation:Enum=Local;Allow;Deny
type StoreFailure string

// The ways to meet a failure of Redis.
const (
	StoreFailureLocal StoreFailure = "Local"
	StoreFailureAllow StoreFailure = "Allow"
	StoreFailureDeny  StoreFailure = "Deny"
)
