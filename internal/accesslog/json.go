package accesslog

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// readJSON knows the usual names of nginx, ingress-nginx, Envoy, Traefik, Caddy and Google Cloud.
func (r *Reader) readJSON(line string, e *Entry) error {
	if !gjson.Valid(line) {
		return errFormat
	}
	r.readObject(gjson.Parse(line), e)
	return nil
}

func (r *Reader) readObject(object gjson.Result, e *Entry) {
	object.ForEach(func(key, value gjson.Result) bool {
		if !value.IsObject() {
			r.readField(key.Str, value, e)
		} else if key.Str == "request" || key.Str == "httpRequest" {
			r.readObject(value, e)
		} else if key.Str == "headers" {
			value.ForEach(func(name, values gjson.Result) bool {
				for _, v := range values.Array() {
					e.Header.Add(name.Str, v.String())
				}
				return true
			})
		}
		return true
	})
}

func (r *Reader) readField(name string, value gjson.Result, e *Entry) {
	text := value.String()
	switch name {
	case "time", "timestamp", "@timestamp", "time_local", "time_iso8601", "ts", "msec", "start_time", "StartUTC":
		// Of several, the first with a fraction of a second is the best.
		if t := r.timeOf(text); !t.IsZero() && e.Time.Nanosecond() == 0 {
			e.Time = t
		}
	case "remote_addr", "remote_ip", "client_ip", "ip", "ClientHost", "downstream_remote_address", "remoteIp":
		if !e.Peer.IsValid() {
			e.Peer = parseAddress(text)
		}
	case "method", "request_method", "RequestMethod", "requestMethod":
		e.Method = text
	case "request":
		e.setRequestLine(text)
	case "request_uri", "RequestPath", "url", "requestUrl":
		e.setTarget(text)
	case "uri", "path":
		// nginx decodes these, so the target as it was sent is better.
		if e.Path == "" {
			e.setTarget(text)
		}
	case "args", "query", "query_string", "request_query":
		if text != "-" && text != "" {
			e.Query = strings.TrimPrefix(text, "?")
		}
	case "host", "vhost", "http_host", "authority", "RequestHost":
		e.Host = text
	case "status", "status_code", "response_code", "DownstreamStatus":
		e.Status = int(value.Int())
	case "x_forwarded_for", "x-forwarded-for", "x_forward_for", "x-forward-for":
		e.setHeader("X-Forwarded-For", text)
	case "user_agent", "userAgent":
		e.setHeader("User-Agent", text)
	case "proxy_upstream_name":
		e.Upstream = text
	default:
		if header, ok := strings.CutPrefix(name, "http_"); ok {
			e.setHeader(http.CanonicalHeaderKey(strings.ReplaceAll(header, "_", "-")), text)
		} else if header, ok := strings.CutPrefix(name, "request_"); ok && header != "" && header[0] <= 'Z' {
			e.setHeader(http.CanonicalHeaderKey(header), text)
		}
	}
}

// timeOf also takes the time since 1970 in seconds, or in a finer unit.
func (r *Reader) timeOf(text string) time.Time {
	if strings.Contains(text, ":") {
		return r.parseTime(text)
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n > 1e8 && n < 1e20) {
		return time.Time{}
	}
	for n > 1e11 {
		n /= 1000
	}
	return time.UnixMicro(int64(math.Round(n * 1e6))).UTC()
}
