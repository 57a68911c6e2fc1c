package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/limiter-operator/limiter/internal/testbed"
)

// traffic is what a load generator saw. Latencies are in microseconds.
type traffic struct{ requests, refused, broken, seconds, p50, p99 float64 }

func (s setup) probe(ctx context.Context) error {
	if !s.GRPC {
		_, err := testbed.Get("http://" + s.Listen + "/api/items/1")
		return err
	}
	s.Connections = 1
	t, err := s.callGRPC(ctx, 0)
	if err == nil && t.broken > 0 {
		err = errors.New("a gRPC call failed")
	}
	return err
}

func (s setup) load(ctx context.Context, d time.Duration) (t traffic, err error) {
	if s.GRPC {
		return s.callGRPC(ctx, d)
	}
	script, err := s.render("wrk.lua")
	if err != nil {
		return t, err
	}
	out, err := exec.CommandContext(ctx, "wrk", "-t1", fmt.Sprint("-c", s.Connections), fmt.Sprintf("-d%.0fs", d.Seconds()), "-s", script, "http://"+s.Listen).CombinedOutput()
	_, line, _ := strings.Cut(string(out), "RESULT")
	if _, scanErr := fmt.Sscan(line, &t.requests, &t.refused, &t.broken, &t.seconds, &t.p50, &t.p99); err != nil || scanErr != nil {
		return t, fmt.Errorf("wrk: %w\n%s", errors.Join(err, scanErr), out)
	}
	return t, nil
}

// callGRPC makes at least one call for each of s.Connections, with eight of them to a connection.
func (s setup) callGRPC(ctx context.Context, d time.Duration) (t traffic, err error) {
	var (
		callers   sync.WaitGroup
		mu        sync.Mutex
		latencies []float64
		conn      *grpc.ClientConn
	)
	start := time.Now()
	for i := range s.Connections {
		if i%8 == 0 {
			if conn, err = grpc.NewClient("passthrough:///"+s.Listen, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()); err != nil {
				break
			}
			defer conn.Close()
		}
		client := healthv1.NewHealthClient(conn)
		callers.Go(func() {
			for n := i; n == i || time.Since(start) < d; n += s.Connections {
				sent := time.Now()
				_, err := client.Check(metadata.AppendToOutgoingContext(ctx, "x-client", strconv.Itoa(n%s.Clients)), &healthv1.HealthCheckRequest{})
				mu.Lock()
				if latencies = append(latencies, float64(time.Since(sent).Microseconds())); err != nil {
					t.broken++
				}
				mu.Unlock()
			}
		})
	}
	if callers.Wait(); err != nil {
		return t, err
	}
	slices.Sort(latencies)
	n := len(latencies)
	t.requests, t.seconds, t.p50, t.p99 = float64(n), time.Since(start).Seconds(), latencies[n/2], latencies[n*99/100]
	return t, nil
}
