package wire_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

func TestAReportIsCutDownToItsSnapshot(t *testing.T) {
	snapshot := &wire.Snapshot{Policies: []wire.Policy{{UID: "own", Ports: []uint16{80}}, {UID: "new"}}}
	own := wire.PolicyState{UID: "own", Generation: 3, Ports: []uint16{80}, Lockouts: 7, Problem: "old", UntrustedProxy: "10.0.0.1"}
	honest := &wire.Report{Policies: []wire.PolicyState{own}, Intercepted: []uint16{80, 443}, NotHTTP: []uint16{443}, StoreError: "down"}
	if diff := cmp.Diff(honest, honest.Within(snapshot)); diff != "" {
		t.Error(diff)
	}

	own.Ports, own.Problem = make([]uint16, 9999), strings.Repeat("\n", 9999)
	padded := &wire.Report{Policies: append(make([]wire.PolicyState, 9999), own, own, wire.PolicyState{UID: "another's"}), NotHTTP: own.Ports}
	got := padded.Within(snapshot)
	if p := got.Policies[0]; cap(got.Policies) != 1 || cap(got.NotHTTP) > 4096 || cap(p.Ports) > 8 || len(p.Problem) > 2*wire.LongestText || strings.Contains(p.Problem, "\n") {
		t.Errorf("got %+v", got)
	}
	if got := padded.Within(nil); got.Policies != nil {
		t.Errorf("before any snapshot, got %+v", got.Policies)
	}
}
