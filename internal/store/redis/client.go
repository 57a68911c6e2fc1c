// Package redis keeps counters, lockouts and idempotency records in Redis 7 or
// later, or Valkey. All decisions are made by Lua scripts, on Redis's clock.
package redis

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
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
	options *goredis.UniversalOptions
	timeout time.Duration
	// clock replaces Redis's in tests.
	clock func() time.Time
}

// Open checks the settings and returns a client. It does not wait for Redis.
func Open(settings store.Settings) (*Client, error) {
	options, err := optionsOf(settings)
	if err != nil {
		return nil, err
	}
	c := &Client{options: options, timeout: cmp.Or(max(settings.Timeout, 0), store.DefaultTimeout)}
	options.Protocol = 2
	options.DisableIdentity = true
	options.ContextTimeoutEnabled = true
	options.DialerRetries = 1
	options.DialTimeout = max(c.timeout, time.Second)
	options.ReadTimeout = max(c.timeout, 5*time.Second)
	options.PoolSize = 16
	c.redis = goredis.NewUniversalClient(options)
	return c, nil
}

// UseClock makes scripts take the time from clock, for tests. Keys still expire on
// Redis's clock, so it should run far ahead of that. Call it before anything else.
func (c *Client) UseClock(clock func() time.Time) { c.clock = clock }

// Close closes the connections.
func (c *Client) Close() error { return c.redis.Close() }

// eachServer calls do for every server that holds data or may come to, and goes on after an error.
func (c *Client) eachServer(ctx context.Context, do func(*goredis.Client) error) error {
	var (
		mu   sync.Mutex
		errs []error
	)
	visit := func(_ context.Context, server *goredis.Client) error {
		err := do(server)
		mu.Lock()
		defer mu.Unlock()
		errs = append(errs, err)
		return nil
	}
	switch r := c.redis.(type) {
	case *goredis.ClusterClient:
		if err := r.ForEachShard(ctx, visit); err != nil {
			return err
		}
	case *goredis.Client:
		_ = visit(ctx, r)
		for _, address := range c.replicas(ctx) {
			options := c.options.Simple()
			options.Addr = address
			replica := goredis.NewClient(options)
			_ = visit(ctx, replica)
			_ = replica.Close()
		}
	}
	return errors.Join(errs...)
}

// replicas gives those that the first Sentinel to answer takes to be up.
func (c *Client) replicas(ctx context.Context) (addresses []string) {
	if c.options.MasterName == "" {
		return nil
	}
	for _, address := range c.options.Addrs {
		options := c.options.Simple()
		options.Addr, options.Username, options.Password, options.DB = address, c.options.SentinelUsername, c.options.SentinelPassword, 0
		sentinel := goredis.NewSentinelClient(options)
		// One that hangs must leave time for the others.
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		replicas, err := sentinel.Replicas(ctx, c.options.MasterName).Result()
		cancel()
		if _ = sentinel.Close(); err != nil {
			continue
		}
		for _, r := range replicas {
			if r["flags"] == "slave" {
				addresses = append(addresses, net.JoinHostPort(r["ip"], r["port"]))
			}
		}
		break
	}
	return addresses
}
