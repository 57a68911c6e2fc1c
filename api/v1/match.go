package v1

// Match selects requests. Every field that is set must hold.
type Match struct {
	// Path templates, any of which may match. A segment is a literal, {param} or *
	// for any one segment, or a closing ** for any number, none too. Paths are
	// compared as applications read them: percent-decoded, without letter case,
	// ;parameters, or doubled and trailing slashes. Default: /**.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=512
	// +kubebuilder:validation:items:Pattern=`^/`
	// +listType=atomic
	Paths []string `json:"paths,omitempty"`

	// Methods in capitals, any of which may match. HEAD is matched as GET.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=32
	// +kubebuilder:validation:items:Pattern=`^[A-Z][A-Z_-]*$`
	// +listType=atomic
	Methods []string `json:"methods,omitempty"`

	// Host names without a port, any of which may match. A leading "*." stands for
	// one or more labels.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	Hosts []string `json:"hosts,omitempty"`

	// Headers, all of which must match.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Headers []HeaderMatch `json:"headers,omitempty"`

	// Networks or addresses, any of which may hold the client's address.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=49
	// +listType=atomic
	ClientCIDRs []string `json:"clientCIDRs,omitempty"`

	// A CEL expression that must be true. One that fails to evaluate is false.
	// +optional
	When Expression `json:"when,omitempty"`
}

// HeaderMatch selects requests by one header.
type HeaderMatch struct {
	// The header's name, in any case.
	Name HeaderName `json:"name"`

	// Its exact value. Default: any, so the header need only be present.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Value string `json:"value,omitempty"`
}

// HeaderName is the name of an HTTP header.
//
// +kubebuilder:validation:MaxLength=128
// +kubebuilder:validation:Pattern=`^[A-Za-z0-9!#$%&'*+.^_|~-]+$`
type HeaderName string

// Expression is a CEL expression over request.method, .host, .path, .headers,
// .query, .params, .size and .body, clientIP and claims.
//
// +kubebuilder:validation:MaxLength=2048
type Expression string
