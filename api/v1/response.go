package v1

// Response is an answer that the sidecar gives in the application's place.
type Response struct {
	// The status, from 200 to 599. Default: 429, or 409 for a duplicate.
	// +optional
	// +kubebuilder:validation:Minimum=200
	// +kubebuilder:validation:Maximum=599
	Status *int32 `json:"status,omitempty"`

	// Default: application/json.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	ContentType string `json:"contentType,omitempty"`

	// Sent as it stands. Default: {"message": "Rate limit exceeded"}.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	Body *string `json:"body,omitempty"`

	// Further headers.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Headers []Header `json:"headers,omitzero"`
}

// Header is one header of an answer.
type Header struct {
	// The header's name.
	Name HeaderName `json:"name"`

	// Its value.
	// +kubebuilder:validation:MaxLength=1024
	Value string `json:"value"`
}

// QuotaHeaders is a family of headers that tell clients their quota.
//
// +kubebuilder:validation:Enum=Draft10;XRateLimit;None
type QuotaHeaders string

// The families of quota headers.
const (
	QuotaHeadersDraft10    QuotaHeaders = "Draft10"
	QuotaHeadersXRateLimit QuotaHeaders = "XRateLimit"
	QuotaHeadersNone       QuotaHeaders = "None"
)
