package fleet

import (
	"testing"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

func TestAManagerThatBelievesInAMovedSidecarDoesNotHideIt(t *testing.T) {
	v := &View{Changed: func(string, string) {}, Grace: -1, sidecars: map[string][]*seen{}}
	tell := func(manager string, r *wire.Report) {
		v.merge(manager, &wire.Changes{Sidecars: []wire.Sidecar{{UID: "pod", Report: r}}})
		v.dropLapsed()
	}
	current := new(wire.Report)
	tell("new", current)
	tell("old", &wire.Report{StoreError: "stale"})
	if tell("old", nil); v.Report("pod") != current {
		t.Errorf("the report is %+v", v.Report("pod"))
	}
	if tell("new", nil); v.Report("pod") != nil {
		t.Error("the report outlasts its grace")
	}
}
