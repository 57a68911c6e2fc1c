// Package redis keeps counters, lockouts and idempotency records in Redis 7 or
// later, or Valkey. All decisions are made by Lua scripts, on Redis's clock.
package redis

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/limiter-operator/limiter/internal/store"
)

// Every failure reaches a caller as an error, so go-redis's own log would only repeat it.
func init() { logging.Disable() }

// A Client is a pool of connections to Redis.
type Client struct {
	redis   goredis.UniversalClient
	timeout time.Duration
	// clock replaces Redis's in tests.
	clock func() time.Time
}

// Open checks the settings and returns a client. It does not wait for Redis.
func Open(settings store.Settings) (*Client, error) {
	options, err := goredis.ParseURL(settings.URL)
	if err != nil {
		// A url.Error repeats the URL, with its password.
		if _, ok := errors.AsType[*url.Error](err); ok {
			err = errors.New("it is malformed; percent-encode any special characters in its password")
		}
		return nil, fmt.Errorf("the Redis URL must be redis://[user:password@]host:port[/db] or rediss://: %w", err)
	}
	if settings.Username != "" {
		options.Username = settings.Username
	}
	if settings.Password != "" {
		options.Password = settings.Password
	}
	c := &Client{timeout: settings.Timeout}
	if c.timeout <= 0 {
		c.timeout = store.DefaultTimeout
	}
	options.Protocol = 2
	options.DisableIdentity = true
	options.ContextTimeoutEnabled = true
	options.DialerRetries = 1
	options.DialTimeout = max(c.timeout, time.Second)
	options.ReadTimeout = max(c.timeout, 5*time.Second)
	options.PoolSize = 16
	c.redis = goredis.NewClient(options)
	return c, nil
}

// UseClock makes scripts take the time from clock, for tests. Keys still expire on
// Redis's clock, so it should run far ahead of that. Call it before anything else.
func (c *Client) UseClock(clock func() time.Time) { c.clock = clock }

// Close closes the connections.
func (c *Client) Close() error { return c.redis.Close() }
