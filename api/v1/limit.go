package v1

import "k8s.io/apimachinery/pkg/util/intstr"

// Limit is one allowance, counted for each client. A counter belongs to the policy,
// rule, limit, algorithm, window and key: editing requests or burst keeps what was
// used, and editing any of those starts afresh.
//
// +kubebuilder:validation:XValidation:rule="has(self.algorithm) && self.algorithm == 'Concurrency' ? !has(self.per) && !has(self.calendar) : has(self.per) != has(self.calendar)",message="set exactly one of per and calendar, or neither with algorithm Concurrency"
// +kubebuilder:validation:XValidation:rule="!has(self.calendar) || !has(self.algorithm) || self.algorithm == 'FixedWindow'",message="calendar needs algorithm FixedWindow"
// +kubebuilder:validation:XValidation:rule="!has(self.burst) || has(self.algorithm) && self.algorithm in ['TokenBucket', 'LeakyBucket', 'GCRA']",message="burst needs algorithm TokenBucket, LeakyBucket or GCRA"
// +kubebuilder:validation:XValidation:rule="!has(self.maxDelay) || has(self.algorithm) && self.algorithm == 'LeakyBucket'",message="maxDelay needs algorithm LeakyBucket"
// +kubebuilder:validation:XValidation:rule="!has(self.per) || has(self.algorithm) && self.algorithm != 'SlidingWindow' || self.requests <= 10000",message="SlidingWindow holds at most 10000 requests; use SlidingWindowCounter"
type Limit struct {
	// Identifies the limit in status, metrics and quota headers.
	Name Name `json:"name"`

	// How many requests a client may make. 0 refuses every request.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000000
	Requests *int32 `json:"requests"`

	// The window, from 10ms to 31d.
	// +optional
	Per Duration `json:"per,omitempty"`

	// Instead of per: a fixed window that follows the Day or Month in UTC.
	// +optional
	Calendar Calendar `json:"calendar,omitempty"`

	// How requests are counted. SlidingWindow (default with per) is an exact log of at
	// most 10000 requests. SlidingWindowCounter weighs two counters. FixedWindow opens
	// with a client's first request. TokenBucket, LeakyBucket and GCRA allow a burst and
	// then a steady rate. Concurrency counts requests in flight.
	// +optional
	Algorithm Algorithm `json:"algorithm,omitempty"`

	// For TokenBucket, LeakyBucket and GCRA: how many requests may come at once.
	// Default: requests.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000
	Burst *int32 `json:"burst,omitempty"`

	// For LeakyBucket: spaces requests evenly, holding each for up to this long,
	// at most 1m.
	// +optional
	MaxDelay Duration `json:"maxDelay,omitempty"`

	// Narrows the limit to requests that match any entry.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Match []Match `json:"match,omitempty"`

	// What tells clients apart. Default: ClientIP.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	Key []KeyPart `json:"key,omitempty"`

	// How much of the limit a request uses. Default: 1.
	// +optional
	Cost *Cost `json:"cost,omitempty"`

	// Counts only requests with these answers: statuses (401), classes (4xx), or
	// exceptions ("!304"). A request holds a reservation until it is answered, and
	// counts if its client leaves first.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:XIntOrString
	// +kubebuilder:validation:items:XValidation:rule="type(self) != int || self >= 100 && self <= 599",message="must be a status from 100 to 599"
	// +kubebuilder:validation:items:MaxLength=4
	// +kubebuilder:validation:items:Pattern=`^!?[1-5]([0-9][0-9]|xx|XX)$`
	// +listType=atomic
	CountStatuses []intstr.IntOrString `json:"countStatuses,omitempty"`

	// Locks out a client that exceeds the limit.
	// +optional
	Lockout *LockoutSpec `json:"lockout,omitempty"`

	// The first that matches replaces requests and burst.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	Overrides []Override `json:"overrides,omitempty"`

	// Replaces the policy's mode.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// Replaces the policy's onStoreFailure.
	// +optional
	OnStoreFailure StoreFailure `json:"onStoreFailure,omitempty"`

	// Replaces the policy's response, field by field.
	// +optional
	Response *Response `json:"response,omitempty"`
}

// Algorithm is a way to count requests.
//
// +kubebuilder:validation:Enum=SlidingWindow;SlidingWindowCounter;FixedWindow;TokenBucket;LeakyBucket;GCRA;Concurrency
type Algorithm string

// The algorithms.
const (
	SlidingWindow        Algorithm = "SlidingWindow"
	SlidingWindowCounter Algorithm = "SlidingWindowCounter"
	FixedWindow          Algorithm = "FixedWindow"
	TokenBucket          Algorithm = "TokenBucket"
	LeakyBucket          Algorithm = "LeakyBucket"
	GCRA                 Algorithm = "GCRA"
	Concurrency          Algorithm = "Concurrency"
)

// Calendar is a window that follows the calendar in UTC.
//
// +kubebuilder:validation:Enum=Day;Month
type Calendar string

// The calendar windows.
const (
	CalendarDay   Calendar = "Day"
	CalendarMonth Calendar = "Month"
)

// Cost is how much of a limit a request uses.
//
// +kubebuilder:validation:XValidation:rule="has(self.value) != has(self.expression)",message="set exactly one of value and expression"
type Cost struct {
	// The same cost for every request.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000
	Value *int32 `json:"value,omitempty"`

	// CEL that gives a number, which is rounded up. A result below 1, or a failure to
	// evaluate, costs 1.
	// +optional
	Expression Expression `json:"expression,omitempty"`
}

// Override gives some requests another allowance on the same counter.
//
// +kubebuilder:validation:XValidation:rule="has(self.unlimited) && self.unlimited ? !has(self.requests) && !has(self.burst) : has(self.requests)",message="set either requests, with an optional burst, or unlimited"
type Override struct {
	// CEL that selects the requests.
	When Expression `json:"when"`

	// Replaces the limit's requests.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000000
	Requests *int32 `json:"requests,omitempty"`

	// Replaces the limit's burst. Default: this override's requests.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000
	Burst *int32 `json:"burst,omitempty"`

	// These requests skip the limit and its lockouts.
	// +optional
	Unlimited bool `json:"unlimited,omitempty"`
}

// LockoutSpec says how a client that exceeds a limit is locked out. Requests during
// a lockout do not extend it, and the limit's counter is kept.
//
// +kubebuilder:validation:XValidation:rule="!has(self.forgetAfter) || has(self.maxDuration)",message="forgetAfter needs maxDuration"
type LockoutSpec struct {
	// How long the first lockout lasts, from 10ms to 365d.
	Duration Duration `json:"duration"`

	// Doubles each further lockout, up to this long.
	// +optional
	MaxDuration Duration `json:"maxDuration,omitempty"`

	// How long after a lockout's end the next one still doubles. Default: 24h.
	// +optional
	ForgetAfter Duration `json:"forgetAfter,omitempty"`

	// What the client is locked out of: the requests of this Limit (default), or all
	// of the Policy's.
	// +optional
	Scope LockoutScope `json:"scope,omitempty"`
}

// LockoutScope is what a client is locked out of.
//
// +kubebuilder:validation:Enum=Limit;Policy
type LockoutScope string

// The scopes of a lockout.
const (
	ScopeLimit  LockoutScope = "Limit"
	ScopePolicy LockoutScope = "Policy"
)
