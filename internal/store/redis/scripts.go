package redis

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	v1 "github.com/limiter-operator/limiter/api/v1"
	"github.com/limiter-operator/limiter/internal/store"
)

//go:embed lua
var sources embed.FS

// An algorithmFile is a Lua file that returns load(c), used(c), wait(c, amount) and
// charge(c, amount), as package memory's counter describes them. It may add the shortcut admit.
type algorithmFile struct {
	file  string
	names []v1.Algorithm
}

var algorithmFiles = []algorithmFile{
	{"sliding_window", []v1.Algorithm{v1.SlidingWindow}},
	{"bucket", []v1.Algorithm{v1.TokenBucket, v1.LeakyBucket, v1.GCRA}},
	{"sliding_counter", []v1.Algorithm{v1.SlidingWindowCounter}},
	{"fixed_window", []v1.Algorithm{v1.FixedWindow}},
	{"concurrency", []v1.Algorithm{v1.Concurrency}},
}

// algorithmNumber is the algorithm's index in the script's table.
func algorithmNumber(a v1.Algorithm) byte {
	return byte(1 + slices.IndexFunc(algorithmFiles, func(f algorithmFile) bool { return slices.Contains(f.names, a) }))
}

// With the first line Redis refuses a script as a whole when it is full or read-only;
// without it, a script writes past maxmemory. The second is for scripts that only free memory.
const (
	mayGrow     = "#!lua\n"
	onlyShrinks = "#!lua flags=allow-oom\n"
)

var (
	decideScript   = newScript(mayGrow, constants, source("records"), algorithmModules(), module("ledger"), module("lockout"), source("decide"))
	claimScript    = newScript(mayGrow, source("claim"))
	completeScript = newScript(mayGrow, module("ledger"), source("complete"))
	lockoutsScript = newScript(onlyShrinks, source("lockouts"))
	unlockScript   = newScript(onlyShrinks, source("unlock"))
)

func source(name string) string {
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}

var constants = fmt.Sprintf("local LEASE, FOREVER, ALLOWED, EXCEEDED, BUSY, LOCKED_OUT, LOCKOUT_STARTED = %d, %d, %d, %d, %d, %d, %d",
	store.Lease.Microseconds(), store.Forever.Microseconds(), store.Allowed, store.Exceeded, store.Busy, store.LockedOut, store.LockoutStarted)

// module wraps a file in the function module_NAME, since a script cannot require one.
func module(name string) string {
	return fmt.Sprintf("local function module_%s()\n%s\nend", name, source(name))
}

// algorithmModules is the function module_algorithm, which takes an algorithm's number.
func algorithmModules() string {
	text := "local function module_algorithm(number)\n"
	for _, a := range algorithmFiles {
		text += fmt.Sprintf("if number == %d then\n%s\nend\n", algorithmNumber(a.names[0]), source("algorithms/"+a.file))
	}
	return text + "end"
}

// A script is Lua that replies with a list of strings.
type script struct{ text, hash string }

func newScript(firstLine string, parts ...string) *script {
	text := firstLine + source("prelude") + strings.Join(parts, "\n")
	return &script{text: text, hash: goredis.NewScript(text).Hash()}
}

// once is a command that go-redis never sends again after an error, for that
// could charge twice. It still follows a Cluster's redirects.
type once struct{ *goredis.StringSliceCmd }

func (once) NoRetry() bool { return true }

// run runs a script at most once. Its ARGV are the test clock and then args.
func (c *Client) run(ctx context.Context, s *script, keys, args [][]byte) ([]string, error) {
	words := make([]any, 0, 4+len(keys)+len(args))
	words = append(words, "evalsha", s.hash, len(keys))
	for _, key := range keys {
		words = append(words, key)
	}
	if c.clock == nil {
		words = append(words, "")
	} else {
		words = append(words, c.clock().UnixMicro())
	}
	for _, arg := range args {
		words = append(words, arg)
	}

	replies, err := c.send(ctx, words)
	if err != nil && goredis.HasErrorPrefix(err, "NOSCRIPT") {
		words[0], words[1] = "eval", s.text
		return c.send(ctx, words)
	}
	return replies, err
}

func (c *Client) send(ctx context.Context, words []any) ([]string, error) {
	cmd := once{goredis.NewStringSliceCmd(ctx, words...)}
	cmd.SetFirstKeyPos(3)
	if err := c.redis.Process(ctx, cmd); err != nil {
		// A dead master sends no redirect, and go-redis would go on calling it for a minute.
		if cluster, ok := c.redis.(*goredis.ClusterClient); ok {
			cluster.ReloadState(ctx)
		}
		return nil, err
	}
	return cmd.Val(), nil
}
