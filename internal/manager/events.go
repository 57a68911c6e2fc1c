package manager

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// recorder is not controller-runtime's. Its newer one folds Events that differ only in their text into one. Its
// older one lets a policy have an Event every five minutes, so that those of a long attack would crowd out an unlock's.
func (p *parts) recorder(ctx context.Context) (record.EventRecorder, error) {
	core, err := typedcorev1.NewForConfigAndClient(p.GetConfig(), p.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: 1, BurstSize: 100}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: core.Events("")})
	return broadcaster.NewRecorder(p.GetScheme(), corev1.EventSource{Component: "limiter"}), nil
}
