package proxy

import (
	"bytes"
	"net/http"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// headLength gives the length of the head at the start of p, with its empty line, or 0 if
// it is not all there. The first `seen` bytes are known not to hold its end.
func headLength(p []byte, seen int) int {
	for at := max(0, seen-2); ; {
		i := bytes.IndexByte(p[at:], '\n')
		if i < 0 {
			return 0
		}
		at += i + 1
		if at < len(p) && p[at] == '\n' {
			return at + 1
		} else if at+1 < len(p) && p[at] == '\r' && p[at+1] == '\n' {
			return at + 2
		}
	}
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

func trimSpace(s string) string { return strings.Trim(s, " \t") }

// A head is a request's checked head, with its lines as they were sent.
//
// net/http cannot do this job: it drops the order and the spelling of fields. The parser
// accepts nothing that its server refuses, and also refuses what servers read differently.
type head struct {
	Request
	start  string
	lines  []headLine
	values []string

	http10, closes, chunked, expects, upgrades bool
}

type headLine struct{ canonical, text string }

func (h *head) reset() {
	header := h.Header
	if header == nil || len(h.lines) > 64 {
		header, h.lines, h.values = http.Header{}, nil, nil
	}
	clear(header)
	clear(h.lines)
	clear(h.values)
	*h = head{Request: Request{Header: header}, lines: h.lines[:0], values: h.values[:0]}
}

// parse gives the refusal of a head that cannot be passed on.
func (h *head) parse(text string) *Answer {
	h.start, text = cutLine(text)
	method, rest, _ := strings.Cut(h.start, " ")
	target, version, _ := strings.Cut(rest, " ")
	h.Method, h.http10 = method, version == "HTTP/1.0"
	if !httpguts.ValidHeaderFieldName(method) {
		return badRequestLine
	}
	if !h.http10 && version != "HTTP/1.1" {
		if _, _, ok := http.ParseHTTPVersion(version); ok {
			return badVersion
		}
		return badRequestLine
	}

	hosts := 0
	for {
		var line string
		if line, text = cutLine(text); line == "" {
			break
		}
		name, value, ok := strings.Cut(line, ":")
		if value = trimSpace(value); !ok || !(Field{name, value}).Valid() {
			return badField
		}
		name = textproto.CanonicalMIMEHeaderKey(name)
		h.lines = append(h.lines, headLine{name, line})
		if name == "Host" {
			h.Host, hosts = value, hosts+1
		} else if earlier := h.Header[name]; earlier != nil {
			h.Header[name] = append(earlier, value)
		} else {
			h.values = append(h.values, value)
			n := len(h.values)
			h.Header[name] = h.values[n-1 : n : n]
		}
	}
	if hosts > 1 || hosts == 0 && !h.http10 || !httpguts.ValidHostHeader(h.Host) {
		return badHost
	}
	if refusal := h.setTarget(target); refusal != nil {
		return refusal
	}
	return h.readFields()
}

// setTarget takes the target's path and query, and its host if it has one.
func (r *Request) setTarget(target string) *Answer {
	if r.Method == http.MethodConnect {
		return noConnect
	}
	for i := range len(target) {
		if c := target[i]; c <= ' ' || c == 0x7f || c == '#' {
			return badTarget
		}
	}
	if !strings.HasPrefix(target, "/") && (target != "*" || r.Method != http.MethodOptions) {
		u, err := url.ParseRequestURI(target)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
			return badTarget
		}
		// Some applications would take the target's host, and others the header.
		if r.Host != "" && !strings.EqualFold(r.Host, u.Host) {
			return badHost
		}
		r.Host, target = u.Host, target[len(u.Scheme+"://"):]
		if target = target[strings.IndexAny(target+"/", "/?"):]; !strings.HasPrefix(target, "/") {
			target = "/" + target
		}
	}
	r.Path, r.Query, _ = strings.Cut(target, "?")
	if strings.Contains(r.Path, "%") {
		if _, err := url.PathUnescape(r.Path); err != nil {
			return badTarget
		}
	}
	return nil
}

// readFields reads the fields that say how the message is carried.
func (h *head) readFields() *Answer {
	lengths, codings := h.Header["Content-Length"], h.Header["Transfer-Encoding"]
	for _, text := range lengths {
		n, err := strconv.ParseUint(text, 10, 63)
		if h.Size = int64(n); err != nil || text != lengths[0] {
			return badFraming
		}
	}
	if codings != nil {
		if h.http10 || lengths != nil {
			return badFraming
		} else if len(codings) > 1 || !equalFold(codings[0], "chunked") {
			return badCoding
		}
		h.chunked, h.Size = true, -1
		for _, name := range []string{"Transfer-Encoding", "Trailer", "Content-Length"} {
			if httpguts.HeaderValuesContainsToken(h.Header["Trailer"], name) {
				return badFraming
			}
		}
	}
	for _, expectation := range h.Header["Expect"] {
		if expectation != "" && !equalFold(expectation, "100-continue") {
			return badExpectation
		}
		h.expects = h.expects || expectation != "" && !h.http10 && h.Size != 0
	}
	h.closes = closes(h.http10, h.Header["Connection"])
	h.upgrades = h.Header["Upgrade"] != nil && !h.http10 && !upgradesToHTTP(h.Header["Upgrade"])
	return nil
}

// equalFold compares with an ASCII word. The length rules out letters such as the Kelvin sign.
func equalFold(s, word string) bool { return len(s) == len(word) && strings.EqualFold(s, word) }

func closes(http10 bool, connection []string) bool {
	return httpguts.HeaderValuesContainsToken(connection, "close") || http10 && !httpguts.HeaderValuesContainsToken(connection, "keep-alive")
}

// upgradesToHTTP finds the protocols that would carry further requests past the Gate.
func upgradesToHTTP(upgrade []string) bool {
	for protocol := range strings.FieldsFuncSeq(strings.ToLower(strings.Join(upgrade, ",")), func(r rune) bool { return r == ',' || r <= ' ' }) {
		name, _, _ := strings.Cut(protocol, "/")
		if strings.HasPrefix(name, "h2") || name == "http" || name == "tls" {
			return true
		}
	}
	return false
}

// appendTo writes the head for the application, with forwardedFor added to X-Forwarded-For unless it is empty.
func (h *head) appendTo(b []byte, forwardedFor string) []byte {
	b = append(append(b, h.start...), "\r\n"...)
	forwards := len(h.Header["X-Forwarded-For"])
	declined := !h.upgrades && h.Header["Upgrade"] != nil && upgradesToHTTP(h.Header["Upgrade"])
	for _, line := range h.lines {
		if declined {
			if line.text = withoutUpgrade(line); line.text == "" {
				continue
			}
		}
		b = append(b, line.text...)
		if line.canonical == "X-Forwarded-For" {
			if forwards--; forwards == 0 && forwardedFor != "" {
				if trimSpace(line.text[len("X-Forwarded-For:"):]) != "" {
					b = append(b, ", "...)
				}
				b, forwardedFor = append(b, forwardedFor...), ""
			}
		}
		b = append(b, "\r\n"...)
	}
	if forwardedFor != "" {
		b = appendField(b, Field{"X-Forwarded-For", forwardedFor})
	}
	return append(b, "\r\n"...)
}

// withoutUpgrade gives what is left of a line when an upgrade is declined.
func withoutUpgrade(line headLine) string {
	switch line.canonical {
	case "Upgrade", "Http2-Settings":
		return ""
	case "Connection":
		name, value, _ := strings.Cut(line.text, ":")
		var kept []string
		for option := range strings.SplitSeq(value, ",") {
			if option = trimSpace(option); !equalFold(option, "upgrade") && !equalFold(option, "http2-settings") {
				kept = append(kept, option)
			}
		}
		if kept == nil {
			return ""
		}
		return name + ": " + strings.Join(kept, ", ")
	default:
		return line.text
	}
}
