// Package client is a sidecar's end of the feed.
package client

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

const (
	// reportGap spaces reports, so that a flood of lockouts costs the manager little.
	reportGap = 100 * time.Millisecond
	// longestPause is the most that passes between two attempts to connect.
	longestPause = time.Second
)

// A Sidecar is what the feed serves.
type Sidecar interface {
	// Apply puts a snapshot in force.
	Apply(*wire.Snapshot)
	Report() wire.Report
	// Changed gets a value when Report may give something new.
	Changed() <-chan struct{}
	// Connected tells whether snapshots are arriving.
	Connected(bool)
}

// A Client follows the feed of one pod.
type Client struct {
	Conn *grpc.ClientConn
	// Token is called for each attempt, since the kubelet replaces the token.
	Token   func() (string, error)
	Sidecar Sidecar
	Log     *slog.Logger
}

// Run follows the feed, through any outage, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	var lastLogged time.Time
	for pause := time.Duration(0); ; {
		served, err := c.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if served {
			pause = 0
		}
		if served || time.Since(lastLogged) > time.Minute {
			lastLogged = time.Now()
			c.Log.Warn("no feed from the manager; keeping the policies already known", "error", err)
		}
		pause = min(max(2*pause, 50*time.Millisecond), longestPause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func (c *Client) follow(ctx context.Context) (served bool, err error) {
	token, err := c.Token()
	if err != nil {
		return false, err
	}
	var reporter sync.WaitGroup
	defer reporter.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := wire.Watch(ctx, c.Conn, token)
	if err != nil {
		return false, err
	}
	defer c.Sidecar.Connected(false)
	for {
		snapshot, err := stream.Recv()
		if err != nil {
			return served, err
		}
		if c.Sidecar.Apply(snapshot); !served {
			served = true
			c.Sidecar.Connected(true)
			reporter.Go(func() { c.report(ctx, stream) })
		}
	}
}

func (c *Client) report(ctx context.Context, stream grpc.BidiStreamingClient[wire.Report, wire.Snapshot]) {
	var last *wire.Report
	for {
		if report := c.Sidecar.Report(); !reflect.DeepEqual(last, &report) {
			if last = &report; stream.Send(last) != nil {
				return
			}
			time.Sleep(reportGap)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.Sidecar.Changed():
		}
	}
}
