package store

import "time"

// DefaultTimeout is the longest that a request waits for Redis, unless Settings say otherwise.
const DefaultTimeout = 500 * time.Millisecond

// Settings say how to reach Redis. They are part of the feed, and comparable
// so that a sidecar can tell when to reconnect.
type Settings struct {
	// URL is redis://[user:password@]host:port[/db], or rediss:// for TLS.
	URL string `json:"url"`
	// Username and Password replace those in URL.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// Timeout replaces DefaultTimeout.
	Timeout time.Duration `json:"timeout,omitempty"`
}
