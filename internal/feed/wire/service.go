// Package wire is what sidecars and managers say to each other: JSON over gRPC.
package wire

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

const (
	// Audience is that of the token with which a sidecar proves its pod.
	Audience = "limiter.dev/feed"
	// ServerName is in the certificate of every manager, wherever it is reached.
	ServerName = "feed.limiter.dev"
	// TokenHeader carries "Bearer " and the caller's token.
	TokenHeader = "authorization"
	// PingEvery is how often a caller asks whether a silent manager is still there.
	PingEvery = 10 * time.Second

	// maxDown bounds a message from a manager, and maxUp one to it.
	maxDown, maxUp = 64 << 20, 256 << 10
	service        = "limiter.feed.v1.Feed"
)

// A FeedStream carries a sidecar's reports up, and its snapshots down.
type FeedStream = grpc.BidiStreamingServer[Report, Snapshot]

// A SidecarsStream carries a manager's sidecars to the leader.
type SidecarsStream = grpc.ServerStreamingServer[Changes]

var (
	watchMethod    = grpc.StreamDesc{StreamName: "Watch", ServerStreams: true, ClientStreams: true}
	sidecarsMethod = grpc.StreamDesc{StreamName: "Sidecars", ServerStreams: true, ClientStreams: true}
)

// NewServer returns a gRPC server with the two methods.
func NewServer(watch func(FeedStream) error, sidecars func(SidecarsStream) error, options ...grpc.ServerOption) *grpc.Server {
	streams := []grpc.StreamDesc{watchMethod, sidecarsMethod}
	streams[0].Handler = func(_ any, s grpc.ServerStream) error {
		return watch(&grpc.GenericServerStream[Report, Snapshot]{ServerStream: s})
	}
	streams[1].Handler = func(_ any, s grpc.ServerStream) error {
		return sidecars(&grpc.GenericServerStream[struct{}, Changes]{ServerStream: s})
	}
	server := grpc.NewServer(append(options, grpc.ForceServerCodec(codec{}), grpc.MaxRecvMsgSize(maxUp))...)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: service, Streams: streams}, nil)
	return server
}

// Watch opens a sidecar's stream.
func Watch(ctx context.Context, conn *grpc.ClientConn, token string) (grpc.BidiStreamingClient[Report, Snapshot], error) {
	return open[Report, Snapshot](ctx, conn, &watchMethod, token)
}

// Sidecars opens the leader's stream.
func Sidecars(ctx context.Context, conn *grpc.ClientConn, token string) (grpc.ServerStreamingClient[Changes], error) {
	return open[struct{}, Changes](ctx, conn, &sidecarsMethod, token)
}

func open[Up, Down any](ctx context.Context, conn *grpc.ClientConn, method *grpc.StreamDesc, token string) (*grpc.GenericClientStream[Up, Down], error) {
	ctx = metadata.AppendToOutgoingContext(ctx, TokenHeader, "Bearer "+token)
	s, err := conn.NewStream(ctx, method, "/"+service+"/"+method.StreamName, grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(maxDown))
	return &grpc.GenericClientStream[Up, Down]{ClientStream: s}, err
}

type codec struct{}

func (codec) Name() string                       { return "json" }
func (codec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (codec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
