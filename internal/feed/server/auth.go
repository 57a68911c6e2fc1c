package server

import (
	"context"
	"crypto/subtle"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/limiter-operator/limiter/internal/feed/wire"
)

// maxReviews bounds the TokenReviews in flight, which anyone who reaches the port can cause.
const maxReviews = 16

type podIdentity struct {
	types.NamespacedName
	uid types.UID
}

func (p podIdentity) sidecar(r *wire.Report) wire.Sidecar {
	return wire.Sidecar{Namespace: p.Namespace, Pod: p.Name, UID: string(p.uid), Report: r}
}

func tokenOf(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, wire.TokenHeader); len(values) == 1 {
		return strings.TrimPrefix(values[0], "Bearer ")
	}
	return ""
}

var errNoPod = status.Error(codes.Unauthenticated, "the feed needs a pod's service account token for the audience "+wire.Audience)

// authenticate asks the API server whose token the caller has.
func (s *Server) authenticate(ctx context.Context) (podIdentity, error) {
	review := &authv1.TokenReview{Spec: authv1.TokenReviewSpec{Token: tokenOf(ctx), Audiences: []string{wire.Audience}}}
	if review.Spec.Token == "" {
		return podIdentity{}, errNoPod
	}
	select {
	case s.reviews <- struct{}{}:
		defer func() { <-s.reviews }()
	case <-ctx.Done():
		return podIdentity{}, status.FromContextError(ctx.Err()).Err()
	}
	if err := s.API.Create(ctx, review); err != nil {
		return podIdentity{}, status.Error(codes.Unavailable, "the API server cannot review the token now")
	}

	user := review.Status.User
	account, isAccount := strings.CutPrefix(user.Username, "system:serviceaccount:")
	namespace, _, _ := strings.Cut(account, ":")
	name, uid := user.Extra["authentication.kubernetes.io/pod-name"], user.Extra["authentication.kubernetes.io/pod-uid"]
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, wire.Audience) || !isAccount || len(name) != 1 || len(uid) != 1 {
		return podIdentity{}, errNoPod
	}
	return podIdentity{types.NamespacedName{Namespace: namespace, Name: name[0]}, types.UID(uid[0])}, nil
}

func (s *Server) authenticatePeer(ctx context.Context) error {
	if s.PeerToken == "" || subtle.ConstantTimeCompare([]byte(tokenOf(ctx)), []byte(s.PeerToken)) != 1 {
		return status.Error(codes.Unauthenticated, "only a manager may ask this")
	}
	return nil
}
