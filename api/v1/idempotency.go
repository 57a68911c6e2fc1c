package v1

import "k8s.io/apimachinery/pkg/util/intstr"

// Idempotency lets at most one request reach the application for each caller and
// key, or fingerprint, within ttl. GET, HEAD, OPTIONS and TRACE are never deduplicated.
//
// +kubebuilder:validation:XValidation:rule="has(self.source) && self.source == 'None' || has(self.caller)",message="caller is required: name something that a client cannot forge"
// +kubebuilder:validation:XValidation:rule="!has(self.required) || !self.required || !has(self.source) || self.source == 'Header'",message="required needs source Header"
type Idempotency struct {
	// What makes two requests the same. Header (default) is their Idempotency-Key, and
	// the first one's answer is replayed. Fingerprint is their method, path, query and
	// body, and a duplicate gets 409. None lifts a broader rule's idempotency.
	// +optional
	Source IdempotencySource `json:"source,omitempty"`

	// Who is calling. Callers never see each other's answers, so this must be
	// something that a client cannot forge.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	Caller []KeyPart `json:"caller,omitempty"`

	// How long a request is remembered, from 10ms to 31d. Default: 24h for Header,
	// 5m for Fingerprint.
	// +optional
	TTL Duration `json:"ttl,omitempty"`

	// For Header: a request without an Idempotency-Key gets 400.
	// +optional
	Required bool `json:"required,omitempty"`

	// Answers after which the request may run again, written like countStatuses.
	// Default: 401 and 429 for Header, 4xx and 5xx for Fingerprint.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:XIntOrString
	// +kubebuilder:validation:items:XValidation:rule="type(self) != int || self >= 100 && self <= 599",message="must be a status from 100 to 599"
	// +kubebuilder:validation:items:MaxLength=4
	// +kubebuilder:validation:items:Pattern=`^!?[1-5]([0-9][0-9]|xx|XX)$`
	// +listType=atomic
	ReleaseOn []intstr.IntOrString `json:"releaseOn,omitzero"`

	// While Redis does not answer, Deny (default) answers 503, and Allow passes
	// requests on unchecked.
	// +optional
	// +kubebuilder:validation:Enum=Deny;Allow
	OnStoreFailure string `json:"onStoreFailure,omitempty"`

	// Replaces the 409 for a duplicate, field by field.
	// +optional
	Response *Response `json:"response,omitempty"`
}

// IdempotencySource is what makes two requests the same.
//
// +kubebuilder:validation:Enum=Header;Fingerprint;None
type IdempotencySource string

// The sources of idempotency.
const (
	SourceHeader      IdempotencySource = "Header"
	SourceFingerprint IdempotencySource = "Fingerprint"
	SourceNone        IdempotencySource = "None"
)
