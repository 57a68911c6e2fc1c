package plugin

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/limiter-operator/limiter/internal/request"
	"github.com/limiter-operator/limiter/internal/sidecar"
)

// A curl is a request in curl's flags.
type curl struct {
	method, cookie, agent, user, json, from string
	headers, data, raw                      []string
	head                                    bool
}

func (c *curl) addFlags(f *pflag.FlagSet) {
	f.StringVarP(&c.method, "request", "X", "", "The method")
	f.StringArrayVarP(&c.headers, "header", "H", nil, `A header, as "Name: value"`)
	f.StringArrayVarP(&c.data, "data", "d", nil, "The body, or @file")
	f.StringArrayVar(&c.raw, "data-raw", nil, "The body")
	f.StringVar(&c.json, "json", "", "A JSON body, or @file")
	f.StringVarP(&c.cookie, "cookie", "b", "", "The Cookie header")
	f.StringVarP(&c.agent, "user-agent", "A", "", "The User-Agent header")
	f.StringVarP(&c.user, "basic", "u", "", "user:password for Basic authentication")
	f.BoolVarP(&c.head, "head", "I", false, "Use HEAD")
	f.StringVar(&c.from, "from", "192.0.2.1", "The address of the TCP peer")
	// These change nothing here, but come with a command that is copied from a browser.
	for name, letter := range map[string]string{"include": "i", "location": "L", "insecure": "k", "compressed": ""} {
		f.BoolP(name, letter, false, "")
		_ = f.MarkHidden(name)
	}
}

func (c *curl) body() (string, error) {
	parts := c.raw
	for _, part := range append(c.data, c.json) {
		if path, ok := strings.CutPrefix(part, "@"); ok {
			text, err := os.ReadFile(path)
			if part = strings.TrimRight(string(text), "\r\n"); err != nil {
				return "", err
			}
		}
		if part != "" {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "&"), nil
}

func (c *curl) request(target string) (*request.Request, *url.URL, error) {
	if !strings.Contains(target, "://") {
		target = "http://" + target
	}
	u, err := url.Parse(target)
	if err != nil {
		return nil, nil, err
	}
	body, err := c.body()
	if err != nil {
		return nil, nil, err
	}
	r := &request.Request{Method: http.MethodGet, Host: u.Host, Path: cmp.Or(u.EscapedPath(), "/"), Query: u.RawQuery, Header: http.Header{}, Size: int64(len(body))}
	if r.Peer, err = netip.ParseAddr(c.from); err != nil {
		return nil, nil, fmt.Errorf("--from must be an address, not %q", c.from)
	}
	r.ReadBody = func() ([]byte, error) {
		if r.Size > sidecar.DefaultBounds.Body {
			return nil, request.ErrTooLarge
		}
		return []byte(body), nil
	}
	for _, header := range c.headers {
		name, value, ok := strings.Cut(header, ":")
		if value = strings.TrimSpace(value); !ok {
			return nil, nil, fmt.Errorf(`a header must be "Name: value", not %q`, header)
		} else if strings.EqualFold(name, "Host") {
			r.Host = value
		} else {
			r.Header.Add(name, value)
		}
	}

	implied := map[string]string{"Cookie": c.cookie, "User-Agent": c.agent}
	if c.user != "" {
		implied["Authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(c.user))
	}
	switch {
	case c.json != "":
		r.Method, implied["Content-Type"] = http.MethodPost, "application/json"
	case len(c.data)+len(c.raw) > 0:
		r.Method, implied["Content-Type"] = http.MethodPost, "application/x-www-form-urlencoded"
	case c.head:
		r.Method = http.MethodHead
	}
	for name, value := range implied {
		if value != "" && r.Header[name] == nil {
			r.Header.Set(name, value)
		}
	}
	r.Method = cmp.Or(c.method, r.Method)
	return r, u, nil
}
