package wire

import (
	"slices"

	"github.com/limiter-operator/limiter/internal/printable"
)

// LongestText bounds each message in a report.
const LongestText = 512

// Within gives the part of a report that answers a snapshot, which may be nil. Any process in the pod could
// have sent it, so its texts are made fit for a status, and it keeps no more memory than an honest one.
func (r *Report) Within(s *Snapshot) *Report {
	const mostPorts = 4096
	few := func(ports []uint16, n int) []uint16 { return slices.Clone(ports[:min(len(ports), n)]) }
	kept := &Report{Intercepted: few(r.Intercepted, mostPorts), NotHTTP: few(r.NotHTTP, mostPorts), StoreError: printable.Text(r.StoreError, LongestText)}
	if s == nil {
		return kept
	}
	states := map[string]*PolicyState{}
	for i := range r.Policies {
		states[r.Policies[i].UID] = &r.Policies[i]
	}
	for _, sent := range s.Policies {
		if p := states[sent.UID]; p != nil {
			kept.Policies = append(kept.Policies, PolicyState{
				UID: sent.UID, Generation: p.Generation, Ports: few(p.Ports, len(sent.Ports)+1), Lockouts: p.Lockouts,
				Problem: printable.Text(p.Problem, LongestText), UntrustedProxy: printable.Text(p.UntrustedProxy, 64),
			})
		}
	}
	return kept
}
