package redistest

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/limiter-operator/limiter/internal/testbed"
)

// await waits until a command's reply holds some text.
func (s *Server) await(text string, words ...any) {
	s.tb.Helper()
	err := testbed.Await(context.Background(), func() error {
		if reply := fmt.Sprint(s.Client.Do(context.Background(), words...).Val()); !strings.Contains(reply, text) {
			return fmt.Errorf("%s: waited in vain for %q in the reply to %v: %s", s.Addr, text, words, reply)
		}
		return nil
	})
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s *Server) hostPort() (host, port string) {
	host, port, _ = net.SplitHostPort(s.Addr)
	return host, port
}

// syncAtOnce spares a new replica the five seconds for which a master waits for others.
var syncAtOnce = []string{"--repl-diskless-sync-delay", "0"}

// A Sentinel is a master and a replica, with one Sentinel that watches them.
type Sentinel struct {
	URL             string
	Master, Replica *Server
}

// StartSentinel waits until the replica could take over.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	master := Start(tb, syncAtOnce...)
	host, port := master.hostPort()
	replica := Start(tb, "--replicaof", host, port)
	replica.await("master_link_status:up", "info", "replication")
	config := fmt.Sprintf("sentinel monitor main %s %s 1\nsentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n", host, port)
	sentinel := StartProgram(tb, "redis-server", config, "--sentinel")
	sentinel.await("master-link-status:ok", "sentinel", "replicas", "main")
	return &Sentinel{"redis+sentinel://" + sentinel.Addr + "/main", master, replica}
}

// FailOver kills the master, and waits until the replica has taken over.
func (s *Sentinel) FailOver() {
	s.Master.Kill()
	s.Replica.await("role:master", "info", "replication")
}

// A Cluster has three masters. The first holds one slot, that of a namespace, and has a replica.
type Cluster struct {
	URL string
	// Servers are the masters and then the replica.
	Servers []*Server
	slot    string
}

// StartCluster waits until the cluster serves all slots.
func StartCluster(tb testing.TB, namespace string) *Cluster {
	tb.Helper()
	c := new(Cluster)
	for range 4 {
		c.Servers = append(c.Servers, Start(tb, append([]string{"--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--cluster-allow-replica-migration", "no"}, syncAtOnce...)...))
	}
	first, replica := c.Servers[0], c.Servers[3]
	slot := first.Client.ClusterKeySlot(context.Background(), namespace).Val()
	c.slot = strconv.FormatInt(slot, 10)
	first.Do("cluster", "addslots", c.slot)
	c.Servers[1].Do("cluster", "addslotsrange", "0", strconv.FormatInt(slot-1, 10))
	c.Servers[2].Do("cluster", "addslotsrange", strconv.FormatInt(slot+1, 10), "16383")
	for i, s := range c.Servers {
		s.Do("cluster", "set-config-epoch", strconv.Itoa(i+1))
	}
	for i, s := range c.Servers {
		for _, other := range c.Servers[:i] {
			host, port := other.hostPort()
			s.Do("cluster", "meet", host, port)
		}
	}
	replica.await(first.id(), "cluster", "nodes")
	replica.Do("cluster", "replicate", first.id())
	replica.await("master_link_status:up", "info", "replication")
	for _, s := range c.Servers {
		s.await("cluster_state:ok", "cluster", "info")
		s.await("slave", "cluster", "nodes")
	}
	c.URL = "redis+cluster://" + first.Addr + "," + c.Servers[1].Addr
	return c
}

func (s *Server) id() string { return s.Client.ClusterMyID(context.Background()).Val() }

// FailOver kills the namespace's master, and waits until its replica has taken over.
func (c *Cluster) FailOver() {
	c.Servers[0].Kill()
	c.Servers[3].await("role:master", "info", "replication")
	c.Servers[3].await("cluster_state:ok", "cluster", "info")
}

// Reshard moves the namespace's slot to another master, a key at a time.
func (c *Cluster) Reshard() {
	from, to := c.Servers[0], c.Servers[1]
	to.Do("cluster", "setslot", c.slot, "importing", from.id())
	from.Do("cluster", "setslot", c.slot, "migrating", to.id())
	host, port := to.hostPort()
	for slot, _ := strconv.Atoi(c.slot); ; time.Sleep(300 * time.Millisecond) {
		keys := from.Client.ClusterGetKeysInSlot(context.Background(), slot, 1).Val()
		if len(keys) == 0 {
			break
		}
		from.Do("migrate", host, port, keys[0], "0", "5000")
	}
	for _, s := range []*Server{to, from, c.Servers[2]} {
		s.Do("cluster", "setslot", c.slot, "node", to.id())
	}
}
