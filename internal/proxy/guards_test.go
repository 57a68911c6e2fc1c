package proxy_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/limiter-operator/limiter/internal/proxy"
	"github.com/limiter-operator/limiter/internal/testbed"
)

const post = "POST / HTTP/1.1\nHost: shop\n"

var malformed = map[string]int{
	"GET / HTTP/1.1\n\n":                                       400,
	"GET / HTTP/1.1\nHost: a\nHost: b\n\n":                     400,
	"GET / HTTP/1.1\nHost: a b\n\n":                            400,
	"GET http://a/ HTTP/1.1\nHost: b\n\n":                      400,
	"GET http://u@a/ HTTP/1.1\nHost: a\n\n":                    400,
	"GET http:login HTTP/1.1\nHost: shop\n\n":                  400,
	"GET login HTTP/1.1\nHost: shop\n\n":                       400,
	"GET /login#x HTTP/1.1\nHost: shop\n\n":                    400,
	"GET /%zz HTTP/1.1\nHost: shop\n\n":                        400,
	"GET  / HTTP/1.1\nHost: shop\n\n":                          400,
	"GET\t/ HTTP/1.1\nHost: shop\n\n":                          400,
	"\nGET / HTTP/1.1\nHost: shop\n\n":                         400,
	"GET /login\n\n":                                           400,
	"GET / HTTP/9.9\nHost: shop\n\n":                           505,
	"CONNECT shop:80 HTTP/1.1\nHost: shop\n\n":                 405,
	post + "A: b\n c\n\n":                                      400,
	post + "A: b\rc\n\n":                                       400,
	post + "Transfer-Encoding : chunked\n\n0\n\n":              400,
	post + "Transfer-Encoding: gzip, chunked\n\n0\n\n":         501,
	post + "Transfer-Encoding: chun\u212aed\n\n0\n\n":          501,
	post + "Transfer-Encoding: chunked\nContent-Length: 1\n\n": 400,
	"POST / HTTP/1.0\nTransfer-Encoding: chunked\n\n0\n\n":     400,
	post + "Content-Length: 1\nContent-Length: 2\n\nab":        400,
	post + "Content-Length: +1\n\na":                           400,
	post + "Expect: more\n\n":                                  417,
	post + "A: " + strings.Repeat("a", 70000) + "\n\n":         431,
}

func TestMalformedRequestsReachNobody(t *testing.T) {
	r := newRig(t, testbed.FreeAddress(), unchanged)
	for request, status := range malformed {
		client := dial(t, r.addr).says(request)
		client.gets(status)
		client.hearsTheEnd()
	}
	if n := r.decisions.Load(); n != 0 {
		t.Errorf("%d of them got a decision", n)
	}
}

func TestMalformedChunksAreNotPassedOn(t *testing.T) {
	const head = post + "Transfer-Encoding: chunked\n\n"
	for _, rest := range []string{"1\va\n", "0x1\n", "-1\n", "1;\"\n", "ffffffffffffffffff\n", strings.Repeat("0", 5000)} {
		l := listen(t)
		client := dial(t, newRig(t, l.Addr().String(), unchanged).addr).says(head + "1\na\n")
		app := accept(t, l).hears(head + "1\na\n")
		client.says(rest + get).gets(400)
		if heard, _ := io.ReadAll(app.in); len(heard) > 0 {
			t.Errorf("after %.20q the application heard %q", rest, heard)
		}
	}
}

func TestARequestCannotPassAsAnotherProtocol(t *testing.T) {
	for _, parts := range [][2]string{{"\x00\n", get}, {"g", "et / HTTP/1.1\n"}, {"x\n / Ht", "tP/1.1\n"}} {
		l := listen(t)
		r := newRig(t, l.Addr().String(), unchanged)
		client := dial(t, r.addr).says(parts[0])
		app := accept(t, l).hears(parts[0]).says("HTTP/1.1 400 Bad Request\nContent-Length: 0\n\n")
		client.gets(400)
		client.says(parts[1])
		if heard, _ := io.ReadAll(app.in); len(heard) > 0 || r.notHTTP.Load() {
			t.Errorf("after %q the application heard %q, and NotHTTP is %v", parts[0], heard, r.notHTTP.Load())
		}
	}
}

func TestASlowStartIsStillHTTP(t *testing.T) {
	l := listen(t)
	r := newRig(t, l.Addr().String(), always(proxy.Verdict{Answer: refusal}))
	client := dial(t, r.addr)
	accept(t, l) // it is dialled in case it speaks first
	client.says("G")
	time.Sleep(400 * time.Millisecond)
	client.says(get[1:]).gets(429)
}

func TestAnUnaskedUpgradeOpensNoTunnel(t *testing.T) {
	for _, answer := range []string{"HTTP/1.1 101 Switching Protocols\n\n", "SSH-2.0\n", "HTTP/1.1 200 OK\nContent-Length: x\n\n"} {
		l := listen(t)
		client := dial(t, newRig(t, l.Addr().String(), unchanged).addr).says(get)
		accept(t, l).hears(get).says(answer)
		client.gets(502)
		client.hearsTheEnd()
	}
}

func TestRefusingARequestWithABody(t *testing.T) {
	r := newRig(t, testbed.FreeAddress(), always(proxy.Verdict{Answer: refusal}))
	client := dial(t, r.addr).says(post + "Content-Length: 30\n\n" + get)
	client.gets(429)
	client.says("HEAD / HTTP/1.1\nHost: shop\n\n")
	response, err := http.ReadResponse(client.in, &http.Request{Method: http.MethodHead})
	check(t, err)
	check(t, response.Body.Close())
	if client.says(get).gets(429); r.decisions.Load() != 3 {
		t.Errorf("%d decisions for three requests", r.decisions.Load())
	}

	for _, rest := range []string{"Content-Length: 4\nExpect: 100-continue\n\n", "Content-Length: 9000000000\n\n" + strings.Repeat("x", 1<<20), "Transfer-Encoding: chunked\n\n"} {
		client := dial(t, r.addr).says(post + rest)
		if !client.gets(429).Close {
			t.Errorf("the connection stays open after %.30q", rest)
		}
		client.hearsTheEnd()
	}
}

func TestBounds(t *testing.T) {
	const brief = 100 * time.Millisecond
	t.Run("a slow head", func(t *testing.T) {
		r := newRig(t, serve(t, echo), unchanged, proxy.Bounds{Head: brief})
		dial(t, r.addr).says("GE").gets(408)
		client := dial(t, r.addr).says(get)
		client.gets(200)
		client.says(post).gets(408)
	})
	t.Run("an idle client", func(t *testing.T) {
		r := newRig(t, serve(t, echo), always(proxy.Verdict{Answer: refusal}), proxy.Bounds{Idle: brief})
		dial(t, r.addr).hearsTheEnd()
		client := dial(t, r.addr).says(get)
		client.gets(429)
		client.hearsTheEnd()
	})
	t.Run("a client that does not read", func(t *testing.T) {
		var d diary
		r := newRig(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, zeros{}) }), always(proxy.Verdict{Watcher: &d}), proxy.Bounds{Stall: brief})
		dial(t, r.addr).says(get)
		r.awaitDiary(&d, "200, left, broken")
	})
	t.Run("too many connections", func(t *testing.T) {
		r := newRig(t, serve(t, echo), unchanged, proxy.Bounds{Connections: 1})
		first := dial(t, r.addr).says(get)
		first.gets(200)
		second := dial(t, r.addr).says(get)
		second.gets(503)
		_, _ = first.Close(), second.Close()
		r.eventually("room", func() bool { return r.Connections() == 0 })
		dial(t, r.addr).says(get).gets(200)
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestShutdownLetsAnExchangeFinish(t *testing.T) {
	l := listen(t)
	r := newRig(t, l.Addr().String(), unchanged)
	idle := dial(t, r.addr).says(get)
	accept(t, l).hears(get).says(ok)
	idle.hears(ok)
	busy := dial(t, r.addr).says(get)
	app := accept(t, l).hears(get)

	go r.Shutdown(context.Background())
	idle.hearsTheEnd()
	if app.says(ok); !busy.gets(200).Close {
		t.Error("the client was not told that the connection closes")
	}
	busy.hearsTheEnd()
}
