package proxy_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/limiter-operator/limiter/internal/proxy"
	"github.com/limiter-operator/limiter/internal/testbed"
)

func TestABodyThatTheGateReadsArrivesWhole(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		for name, c := range map[string]struct {
			size    int
			chunked bool
			want    error
		}{
			"small": {size: 10}, "at the bound": {size: 50000}, "chunked": {size: 50000, chunked: true},
			"too large": {50001, false, proxy.ErrBodyTooLarge}, "chunked and too large": {300000, true, proxy.ErrBodyTooLarge},
		} {
			sent := strings.Repeat("0123456789", c.size/10+1)[:c.size]
			r := newRig(t, serve(t, echo), func(r *proxy.Request) proxy.Verdict {
				if body, err := r.Body.Buffer(50000); !errors.Is(err, c.want) || err == nil && string(body) != sent {
					t.Errorf("%s: the gate read %d bytes, %v", name, len(body), err)
				}
				return proxy.Verdict{}
			})
			var body io.Reader = strings.NewReader(sent)
			if c.chunked {
				body = iotest.HalfReader(body)
			}
			if _, got := fetch(t, client, "POST", "http://"+r.addr, body); got != sent {
				t.Errorf("%s: the application got %d bytes of %d", name, len(got), len(sent))
			}
		}
	})
}

func TestBodiesShareABoundAndGiveItBack(t *testing.T) {
	failures := make(chan error, 1)
	r := newRig(t, serve(t, echo), func(r *proxy.Request) proxy.Verdict {
		_, err := r.Body.Buffer(1 << 20)
		failures <- err
		return proxy.Verdict{}
	}, proxy.Bounds{BodyMemory: 1000, Body: time.Second})
	expect := func(want error) {
		t.Helper()
		if err := <-failures; !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	for _, size := range []int{900, 900, 1001, 900} {
		sent := strings.Repeat("x", size)
		if _, got := fetch(t, newClient(false), "POST", "http://"+r.addr, strings.NewReader(sent)); got != sent {
			t.Errorf("the application got %d bytes of %d", len(got), size)
		}
		expect(map[int]error{1001: proxy.ErrNoBodyMemory}[size])
	}
	slow := dial(t, r.addr).says(post + "Content-Length: 4\n\nab")
	expect(proxy.ErrBodyTooSlow)
	slow.says("cd").gets(200)
}

func TestLargeAnswersShareThatBound(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		for size, want := range map[int]int{100000: 200, 100001: 503} {
			r := newRig(t, "", always(proxy.Verdict{Answer: &proxy.Answer{Status: 200, Body: make([]byte, size)}}), proxy.Bounds{BodyMemory: 100000})
			for range 2 {
				if response, body := fetch(t, client, "GET", "http://"+r.addr, nil); response.StatusCode != want || want == 200 && len(body) != size {
					t.Errorf("%d bytes got %d with %d", size, response.StatusCode, len(body))
				}
				r.eventually("the connection to end", func() bool { return r.Connections() == 0 })
			}
		}
	})
}

func TestAClientIsToldOnceToContinue(t *testing.T) {
	r := newRig(t, serve(t, echo), func(r *proxy.Request) proxy.Verdict {
		_, _ = r.Body.Buffer(100)
		return proxy.Verdict{}
	})
	dial(t, r.addr).says(post + "Content-Length: 2\nExpect: 100-continue\n\n").hears("HTTP/1.1 100 Continue\n\n").says("hi").gets(200)
}

func TestTheWatcherHearsBeforeTheClient(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		app := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Date"] = nil
			w.Header().Set("Content-Type", "a/b")
			w.Header().Set("Trailer", "Sum")
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "made")
			w.Header().Set("Sum", "4")
		})
		for keep, want := range map[int64]*proxy.Answer{
			4: {Status: 201, Header: []proxy.Field{{"Content-Type", "a/b"}}, Body: []byte("made"), Trailer: []proxy.Field{{"Sum", "4"}}},
			3: nil,
		} {
			var d diary
			first, body := fetch(t, client, "GET", "http://"+newRig(t, app, always(proxy.Verdict{Watcher: &d, Keep: keep})).addr, nil)
			if diff := cmp.Diff(want, d.kept); d.String() != "201, complete" || diff != "" || body != "made" || first.Trailer.Get("Sum") != "4" {
				t.Fatalf("the client got %q and %v, the watcher %q and %s", body, first.Trailer, &d, diff)
			}
			if want != nil {
				again, body := fetch(t, client, "GET", "http://"+newRig(t, app, always(proxy.Verdict{Answer: want})).addr, nil)
				if again.StatusCode != http.StatusCreated || body != "made" || again.Trailer.Get("Sum") != "4" {
					t.Errorf("the replay is %+v with %q", again, body)
				}
			}
		}
	})
}

func TestADeadApplicationGives502(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		var d diary
		r := newRig(t, testbed.FreeAddress(), always(proxy.Verdict{Watcher: &d, OwnHeader: []proxy.Field{{"Own", "1"}}}))
		if response, _ := fetch(t, client, "POST", "http://"+r.addr, strings.NewReader("hi")); response.StatusCode != http.StatusBadGateway ||
			response.Header.Get("Own") != "1" || d.String() != "not sent" {
			t.Errorf("the client got %+v, and the watcher %q", response, &d)
		}
	})
}

func TestAnApplicationThatBreaksOff(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		var d diary
		r := newRig(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}), always(proxy.Verdict{Watcher: &d, Keep: 100}))
		response, err := client.Get("http://" + r.addr)
		if err == nil {
			_, err = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		if r.awaitDiary(&d, "200, broken"); err == nil || d.kept != nil {
			t.Errorf("the client saw a whole answer, or %v was kept", d.kept)
		}
	})
}

func TestAClientThatLeaves(t *testing.T) {
	inBothVersions(t, func(t *testing.T, client *http.Client) {
		for name, verdict := range map[string]proxy.Verdict{"cancels the call": {}, "lets it run on": {RunOn: patience, Keep: 100}, "ends a delay": {Delay: time.Hour}} {
			var d diary
			ctx, leave := context.WithCancel(t.Context())
			answer := make(chan struct{})
			app := serve(t, func(w http.ResponseWriter, r *http.Request) {
				leave()
				select {
				case <-r.Context().Done():
					panic(http.ErrAbortHandler)
				case <-answer:
					_, _ = io.WriteString(w, "done")
				}
			})
			r := newRig(t, app, func(*proxy.Request) proxy.Verdict {
				if verdict.Watcher = &d; verdict.Delay > 0 {
					leave()
				}
				return verdict
			})
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.addr, nil)
			check(t, err)
			if response, err := client.Do(request); err == nil {
				_ = response.Body.Close()
				t.Fatalf("%s: the client got an answer", name)
			}
			switch {
			case verdict.Delay > 0:
				r.awaitDiary(&d, "not sent")
			case verdict.RunOn == 0:
				r.awaitDiary(&d, "left, broken")
			default:
				r.awaitDiary(&d, "left")
				close(answer)
				if r.awaitDiary(&d, "left, 200, complete"); string(d.kept.Body) != "done" {
					t.Errorf("%q was kept", d.kept.Body)
				}
			}
		}
	})
}

func TestAnApplicationThatClosesDuringADecisionIsDialledAgain(t *testing.T) {
	l, deciding, decided := listen(t), make(chan struct{}), make(chan struct{})
	r := newRig(t, l.Addr().String(), func(r *proxy.Request) proxy.Verdict {
		if r.Method == http.MethodPost {
			close(deciding)
			<-decided
		}
		return unchanged(r)
	})
	client := dial(t, r.addr).says(get)
	app := accept(t, l).hears(get).says(ok)
	client.hears(ok).says(post + "\n")
	<-deciding
	check(t, app.CloseWrite())
	app.hearsTheEnd()
	close(decided)
	accept(t, l).hears(post + "\n").says(ok)
	client.hears(ok)
}
