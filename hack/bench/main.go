// Command bench measures limiter-proxy beside other limiters, on loopback. It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

var (
	runs     = flag.Int("runs", 5, "runs of each pair, interleaved")
	duration = flag.Duration("duration", 3*time.Second, "length of a run")
	only     = flag.String("workloads", "", "regular expression for the workloads, and for idle")
	who      = flag.String("contenders", "", "regular expression for the contenders")
	profile  = flag.String("profile", "", "write limiter-proxy's CPU profiles to files that begin with this")
	write    = flag.Bool("write", false, "put the results into docs/performance.md and its chart")
)

// A workload is traffic and the limits that meet it.
type workload struct {
	Name                 string
	Connections, Clients int
	// Limits is how many are stacked. Each allows Rate requests in Seconds.
	Limits, Rate, Seconds int
	// Algorithm and Rules concern limiter-proxy alone, and a workload that changes them is run on nothing else.
	Algorithm                string
	Rules                    int
	Refused, Reconnect, GRPC bool
}

const plenty = 1_000_000

var workloads = []workload{
	{Name: "10,000 clients, TokenBucket", Connections: 64, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60},
	{Name: "The same, SlidingWindow", Connections: 64, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60, Algorithm: "SlidingWindow"},
	{Name: "The same, 64 rules", Connections: 64, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60, Rules: 63},
	{Name: "One hot client", Connections: 64, Clients: 1, Limits: 1, Rate: plenty, Seconds: 1},
	{Name: "A refused flood from 100 clients", Connections: 64, Clients: 100, Limits: 1, Rate: 1, Seconds: 60, Refused: true},
	{Name: "One connection", Connections: 1, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60},
	{Name: "Three stacked limits", Connections: 64, Clients: 10000, Limits: 3, Rate: 1000, Seconds: 60},
	{Name: "A new connection for each request", Connections: 64, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60, Reconnect: true},
	{Name: "gRPC, 64 calls on 8 connections", Connections: 64, Clients: 10000, Limits: 1, Rate: 1000, Seconds: 60, GRPC: true},
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	wanted, wantedErr := regexp.Compile(*only)
	taking, takingErr := regexp.Compile(*who)
	if err := errors.Join(wantedErr, takingErr); err != nil {
		return err
	}
	b, err := startBed(ctx)
	defer b.stop()
	if err != nil {
		return err
	}

	r := report{samples: map[pair][]sample{}}
	for n := range *runs {
		for _, w := range workloads {
			for _, c := range contenders {
				if !wanted.MatchString(w.Name) || !taking.MatchString(c.name) || c.name != ours && (w.Algorithm != "" || w.Rules > 0) {
					continue
				}
				s, err := b.measure(ctx, c, w)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", w.Name, c.name, err)
				}
				fmt.Fprintf(os.Stderr, "run %d, %s, %s: %.0f requests/s in %.0f calls to Redis\n", n+1, w.Name, c.name, s[rate], s[calls])
				r.samples[pair{w.Name, c.name}] = append(r.samples[pair{w.Name, c.name}], s)
			}
		}
	}
	if wanted.MatchString("idle") {
		if r.idle, err = b.measureIdle(ctx); err != nil {
			return err
		}
	}
	if fmt.Print(r.tables()); *write {
		return r.save()
	}
	return nil
}
