package manager

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/limiter-operator/limiter/internal/store"
)

// Redis says where the counters are.
type Redis struct {
	URL string
	// Secret, in the manager's namespace, holds credentials and may hold the URL.
	Secret string
	// Bundled makes the password the one in the manager's own Secret.
	Bundled bool
	// Isolate gives each namespace a Redis user of its own.
	Isolate bool
	Timeout time.Duration
}

func (p *parts) redisSettings(ctx context.Context, reader client.Reader) (store.Settings, error) {
	s := store.Settings{URL: p.Redis.URL, Timeout: p.Redis.Timeout}
	if p.Redis.Bundled {
		s.Password = p.secrets.redisPassword
	}
	if p.Redis.Secret == "" {
		return s, nil
	}
	var secret corev1.Secret
	if err := reader.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: p.Redis.Secret}, &secret); err != nil {
		return s, err
	}
	// A value from a file usually ends in a line break that is no part of it.
	value := func(key string) string { return strings.TrimRight(string(secret.Data[key]), "\r\n") }
	s.URL, s.Username, s.Password = cmp.Or(value("url"), s.URL), value("username"), cmp.Or(value("password"), value("redis-password"))
	s.SentinelUsername, s.SentinelPassword = value("sentinel-username"), value("sentinel-password")
	s.CA, s.Certificate, s.Key = value("ca.crt"), value("tls.crt"), value("tls.key")
	return s, nil
}

// followRedis fails on settings that are unusable at the start. Later, it keeps the last usable ones.
func (p *parts) followRedis(ctx context.Context) error {
	load := func(ctx context.Context, reader client.Reader) error {
		settings, err := p.redisSettings(ctx, reader)
		if err == nil {
			err = p.redis.Set(settings)
		}
		if err != nil {
			return fmt.Errorf("the settings for Redis: %w", err)
		}
		return nil
	}
	if err := load(ctx, p.GetAPIReader()); err != nil {
		return err
	}
	return p.Add(everywhere(func(ctx context.Context) error {
		go p.repeat(ctx, func(ctx context.Context) error { return load(ctx, p.GetCache()) })
		p.redis.Run(ctx)
		return nil
	}))
}

// repeat runs a cheap task several times a second, and logs each new way in which it fails.
func (p *parts) repeat(ctx context.Context, task func(context.Context) error) {
	last := ""
	for tick := time.Tick(250 * time.Millisecond); ; {
		if err := task(ctx); err == nil {
			last = ""
		} else if err.Error() != last && ctx.Err() == nil {
			last = err.Error()
			p.Log.Warn(last)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
