package redis

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

// A User reaches the keys of one namespace, and no others.
type User struct{ Namespace, Name, Password string }

// userCommands are those that a sidecar and its scripts use. None lists keys.
var userCommands = strings.Fields(`+evalsha +eval +time +ping +select +cluster|slots +asking +command +get +mget +set +del
	+pexpireat +pexpiretime +lindex +llen +ltrim +rpush +zadd +zincrby +zrange +zrem +zscore`)

// UserOf derives a namespace's user from a secret, so that every manager gives the same
// one. Its name changes with its password and its commands: a user that exists is right.
func UserOf(secret []byte, namespace string) User {
	derive := func(purpose string) string {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(purpose + "\n" + namespace))
		return hex.EncodeToString(mac.Sum(nil))
	}
	return User{namespace, "limiter-" + namespace + "-" + derive("name " + strings.Join(userCommands, " "))[:8], derive("password")}
}

// EnsureUsers creates those that are missing, on every server: Redis neither replicates
// users nor keeps them through a restart.
func (c *Client) EnsureUsers(ctx context.Context, users []User) error {
	return c.eachServer(ctx, func(server *goredis.Client) error {
		names, err := server.ACLUsers(ctx).Result()
		if err != nil {
			return err
		}
		exists := make(map[string]bool, len(names))
		for _, name := range names {
			exists[name] = true
		}
		_, err = server.Pipelined(ctx, func(p goredis.Pipeliner) error {
			for _, u := range users {
				if !exists[u.Name] {
					rules := []string{"reset", "on", ">" + u.Password, "~" + string(keyspaceOf(u.Namespace)) + "*"}
					p.ACLSetUser(ctx, u.Name, append(rules, userCommands...)...)
				}
			}
			return nil
		})
		return err
	})
}

// EvictionPolicy gives the maxmemory-policy of a server that may evict keys, or "" if none may.
func (c *Client) EvictionPolicy(ctx context.Context) (string, error) {
	var evicting atomic.Value
	err := c.eachServer(ctx, func(server *goredis.Client) error {
		// Managed services take CONFIG away, but not INFO.
		info := server.InfoMap(ctx, "memory")
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" {
			evicting.Store(policy)
		}
		return info.Err()
	})
	policy, _ := evicting.Load().(string)
	return policy, err
}

// A ServerError is one with which Redis answered.
type ServerError = goredis.Error

// Ping asks whether any server answers.
func (c *Client) Ping(ctx context.Context) error { return c.redis.Ping(ctx).Err() }
