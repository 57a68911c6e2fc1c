package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
)

func isGRPCType(contentType string) bool {
	rest, ok := strings.CutPrefix(contentType, "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

func isGRPC(header http.Header) bool { return isGRPCType(header.Get("Content-Type")) }

// httpStatuses is the usual mapping from gRPC's codes.
var httpStatuses = [...]int{
	codes.OK: 200, codes.Canceled: 499, codes.Unknown: 500, codes.InvalidArgument: 400, codes.DeadlineExceeded: 504,
	codes.NotFound: 404, codes.AlreadyExists: 409, codes.PermissionDenied: 403, codes.ResourceExhausted: 429,
	codes.FailedPrecondition: 400, codes.Aborted: 409, codes.OutOfRange: 400, codes.Unimplemented: 501,
	codes.Internal: 500, codes.Unavailable: 503, codes.DataLoss: 500, codes.Unauthenticated: 401,
}

// statusOf gives the HTTP status for the grpc-status among some fields, or else the given one.
func statusOf(status int, fields http.Header) int {
	code, err := strconv.ParseUint(fields.Get("Grpc-Status"), 10, 31)
	switch {
	case err != nil:
		return status
	case code >= uint64(len(httpStatuses)):
		return http.StatusInternalServerError
	default:
		return httpStatuses[code]
	}
}

var grpcCodes = map[int]codes.Code{
	400: codes.InvalidArgument, 408: codes.DeadlineExceeded, 409: codes.Aborted, 413: codes.ResourceExhausted,
	422: codes.InvalidArgument, 429: codes.ResourceExhausted, 502: codes.Unavailable, 503: codes.Unavailable,
}

// forGRPC gives an answer of the sidecar's own as a gRPC status, and a replayed one as it is.
func (a *Answer) forGRPC() *Answer {
	if a.Message == "" {
		return a
	}
	code := cmp.Or(grpcCodes[a.Status], codes.Unknown)
	if a.Exhausted {
		code = codes.ResourceExhausted
	}
	header := slices.DeleteFunc(slices.Clone(a.Header), func(f Field) bool { return equalFold(f.Name, "Content-Type") })
	return &Answer{Status: http.StatusOK, Header: append(header,
		Field{"Content-Type", "application/grpc"},
		Field{"Grpc-Status", strconv.Itoa(int(code))},
		Field{"Grpc-Message", strings.ReplaceAll(url.PathEscape(a.Message), "%20", " ")},
	)}
}
