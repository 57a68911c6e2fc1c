// Package crd holds the generated CustomResourceDefinition.
package crd

import _ "embed"

// YAML is the definition of RateLimitPolicy.
//
//go:embed limiter.dev_ratelimitpolicies.yaml
var YAML []byte
