package v1

// KeyPart is one part of what tells clients apart.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) == (self.type in ['Header', 'Cookie', 'Query', 'PathParam', 'JWTClaim', 'BodyField'])",message="name is required for Header, Cookie, Query, PathParam, JWTClaim and BodyField, and allowed for no other type"
// +kubebuilder:validation:XValidation:rule="has(self.expression) == (self.type == 'Expression')",message="expression is required for type Expression, and allowed for no other"
type KeyPart struct {
	// Where the value comes from. ClientIP is the client's address. Header, Cookie,
	// Query, PathParam, JWTClaim and BodyField take a name. Fingerprint is the method,
	// path, sorted query and body. Path is the normalised path, and Route the method
	// with the matched template. Global is the same for everyone.
	Type KeyType `json:"type"`

	// The name of the header, cookie, parameter, claim or field. Nested claims and
	// JSON fields are named by a dotted path.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	Name string `json:"name,omitempty"`

	// For type Expression: CEL that gives a string, a number or a boolean.
	// +optional
	Expression Expression `json:"expression,omitempty"`

	// Counts values that differ only in letter case or Unicode form as one.
	// +optional
	IgnoreCase bool `json:"ignoreCase,omitempty"`

	// What a request without the value counts as. Shared (default) is one counter for
	// all of them, ClientIP is its address, Skip passes over the limit, and Reject
	// (default for an idempotency caller) answers 400.
	// +optional
	IfMissing IfMissing `json:"ifMissing,omitempty"`

	// Keeps the value out of Redis, status, Events and logs. Default: true for Cookie,
	// Query, BodyField and Expression, and for headers whose name contains auth,
	// token, key, secret, session or cookie.
	// +optional
	Redact *bool `json:"redact,omitempty"`
}

// KeyType is the source of a key part.
//
// +kubebuilder:validation:Enum=ClientIP;Header;Cookie;Query;PathParam;JWTClaim;BodyField;Fingerprint;Expression;Method;Path;Route;Global
type KeyType string

// The sources of a key part.
const (
	KeyClientIP    KeyType = "ClientIP"
	KeyHeader      KeyType = "Header"
	KeyCookie      KeyType = "Cookie"
	KeyQuery       KeyType = "Query"
	KeyPathParam   KeyType = "PathParam"
	KeyJWTClaim    KeyType = "JWTClaim"
	KeyBodyField   KeyType = "BodyField"
	KeyFingerprint KeyType = "Fingerprint"
	KeyExpression  KeyType = "Expression"
	KeyMethod      KeyType = "Method"
	KeyPath        KeyType = "Path"
	KeyRoute       KeyType = "Route"
	KeyGlobal      KeyType = "Global"
)

// IfMissing says what a request without a key part counts as.
//
// +kubebuilder:validation:Enum=Shared;ClientIP;Skip;Reject
type IfMissing string

// The ways to treat a missing key part.
const (
	IfMissingShared   IfMissing = "Shared"
	IfMissingClientIP IfMissing = "ClientIP"
	IfMissingSkip     IfMissing = "Skip"
	IfMissingReject   IfMissing = "Reject"
)

// ClientIP says how the client's address is found. It is the TCP peer, unless that
// peer is trusted. Then it is the rightmost address in the header that is not.
type ClientIP struct {
	// Networks or addresses of the proxies in front of the pod. An empty list trusts none.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=49
	// +listType=atomic
	TrustedProxies []string `json:"trustedProxies,omitzero"`

	// The header in which they name the client: X-Forwarded-For (default), Forwarded,
	// or any that holds addresses, such as X-Real-IP.
	// +optional
	Header HeaderName `json:"header,omitempty"`

	// IPv4 clients in one network of this size count as one. Default: 32.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	IPv4Prefix *int32 `json:"ipv4Prefix,omitempty"`

	// IPv6 clients in one network of this size count as one. Default: 64.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=128
	IPv6Prefix *int32 `json:"ipv6Prefix,omitempty"`
}

// JWT says how bearer tokens are verified. A token that fails counts as missing.
//
// +kubebuilder:validation:XValidation:rule="(has(self.jwksURI) ? 1 : 0) + (has(self.jwks) ? 1 : 0) + (has(self.insecureSkipVerify) && self.insecureSkipVerify ? 1 : 0) == 1",message="set exactly one of jwksURI, jwks and insecureSkipVerify"
type JWT struct {
	// The token's iss must equal this. Default: any.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	Issuer string `json:"issuer,omitempty"`

	// The token's aud must hold one of these. Default: any.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=512
	// +listType=atomic
	Audiences []string `json:"audiences,omitempty"`

	// Where the sidecars fetch the issuer's JSON Web Key Set.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://`
	JWKSURI string `json:"jwksURI,omitempty"`

	// The key set itself, as JSON text.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=65536
	JWKS string `json:"jwks,omitempty"`

	// Reads claims without checking the signature. Safe only behind a gateway that does.
	// +optional
	InsecureSkipVerify bool `json:"insecureSkipVerify,omitempty"`
}
