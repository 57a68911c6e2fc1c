package manager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// SelfTest checks, from another pod, that a ready manager is behind a Service and can use Redis.
func SelfTest(ctx context.Context, service string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for err = checkService(ctx, service); err != nil; err = checkService(ctx, service) {
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
	_, err = fmt.Fprintln(out, "The feed and the webhooks answer, and the manager reaches Redis.")
	return err
}

func checkService(ctx context.Context, service string) error {
	for _, port := range []string{feedPort, "443"} {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(service, port))
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(service, "8080")+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(text), "\nlimiter_manager_store_up 1\n") {
		err = errors.New("the manager cannot use Redis; its log says why")
	}
	return err
}
