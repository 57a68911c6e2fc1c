package sidecar

import (
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/limiter-operator/limiter/internal/proxy"
)

const (
	// manyClients is how many different clients a peer must name to be taken for a proxy.
	manyClients = 3
	maxSuspects = 64
)

var (
	seed = maphash.MakeSeed()
	// carrierNetwork is not private by RFC 1918, but many clusters number their pods from it.
	carrierNetwork = netip.MustParsePrefix("100.64.0.0/10")
)

// forwarders looks for a proxy in front of the pod that a policy does not trust. Only
// peers inside the network are suspected: anyone can send a forwarding header.
type forwarders struct {
	// matter says that the policy tells clients apart by address.
	matter bool
	peer   atomic.Pointer[netip.Addr]

	mu       sync.Mutex
	suspects map[netip.Addr][]uint64
}

// note looks at a request from a peer that is not trusted, and reports true when it first finds a proxy.
func (f *forwarders) note(r *proxy.Request, header string) bool {
	if !f.matter || f.peer.Load() != nil {
		return false
	}
	lines, peer := r.Header[header], r.Peer
	if len(lines) == 0 || !peer.IsPrivate() && !peer.IsLoopback() && !carrierNetwork.Contains(peer) || !f.mu.TryLock() {
		return false
	}
	defer f.mu.Unlock()
	client := maphash.String(seed, lines[len(lines)-1])
	if f.suspects == nil || len(f.suspects) > maxSuspects {
		f.suspects = map[netip.Addr][]uint64{}
	}
	if !slices.Contains(f.suspects[peer], client) {
		f.suspects[peer] = append(f.suspects[peer], client)
	}
	if len(f.suspects[peer]) < manyClients {
		return false
	}
	return f.peer.CompareAndSwap(nil, new(peer))
}

func (f *forwarders) found() string {
	if peer := f.peer.Load(); peer != nil {
		return peer.String()
	}
	return ""
}
