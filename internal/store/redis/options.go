package redis

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/limiter-operator/limiter/internal/store"
)

// An address is a Redis URL in its parts. net/url cannot read one with several hosts.
type address struct{ scheme, user, hosts, path string }

func splitURL(text string) address {
	var a address
	a.scheme, text, _ = strings.Cut(strings.TrimSpace(text), "://")
	if i := strings.LastIndexByte(text, '@'); i >= 0 {
		a.user, text = text[:i], text[i+1:]
	}
	a.hosts, a.path, _ = strings.Cut(text, "/")
	return a
}

// optionsOf never repeats the URL in an error, since it may hold a password.
func optionsOf(s store.Settings) (*goredis.UniversalOptions, error) {
	a, o := splitURL(s.URL), &goredis.UniversalOptions{SentinelUsername: s.SentinelUsername, SentinelPassword: s.SentinelPassword}
	scheme, topology, _ := strings.Cut(a.scheme, "+")
	if scheme != "redis" && scheme != "rediss" || topology != "" && topology != "sentinel" && topology != "cluster" || a.hosts == "" {
		return nil, errors.New("the Redis URL must begin with redis://HOST, redis+sentinel://HOST or redis+cluster://HOST, with rediss for TLS")
	} else if strings.Contains(a.hosts+a.path, "?") {
		return nil, errors.New("the Redis URL takes no options after a question mark")
	}

	name, password, _ := strings.Cut(a.user, ":")
	name, nameErr := url.PathUnescape(name)
	password, passwordErr := url.PathUnescape(password)
	if nameErr != nil || passwordErr != nil {
		return nil, errors.New("a percent sign in the Redis URL's user or password must be written as %25")
	}
	o.Username, o.Password = cmp.Or(s.Username, name), cmp.Or(s.Password, password)

	db, port := a.path, "6379"
	if o.IsClusterMode = topology == "cluster"; topology == "sentinel" {
		if o.MasterName, db, _ = strings.Cut(a.path, "/"); o.MasterName == "" {
			return nil, errors.New("a Sentinel URL must name the master: redis+sentinel://HOST:26379/MASTER")
		}
		port = "26379"
	}
	n, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 16)
	if o.DB = int(n); err != nil || o.IsClusterMode && n != 0 {
		return nil, errors.New("the Redis URL's path must be a database number, and a Cluster has only 0")
	}
	for host := range strings.SplitSeq(a.hosts, ",") {
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" {
			return nil, errors.New("the Redis URL's hosts must be HOST or HOST:PORT, with commas between them")
		}
		o.Addrs = append(o.Addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	}
	if topology == "" && len(o.Addrs) > 1 {
		return nil, errors.New("a Redis URL with several hosts must begin with redis+sentinel:// or redis+cluster://")
	}

	if scheme == "rediss" {
		o.TLSConfig, err = tlsOf(s)
	} else if s.CA != "" || s.Certificate != "" {
		err = errors.New("certificates for Redis need a URL that begins with rediss")
	}
	return o, err
}

func tlsOf(s store.Settings) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(s.CA)) {
			return nil, errors.New("the CA for Redis is not a PEM certificate")
		}
	}
	if s.Certificate != "" || s.Key != "" {
		pair, err := tls.X509KeyPair([]byte(s.Certificate), []byte(s.Key))
		if err != nil {
			return nil, fmt.Errorf("the client certificate for Redis: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// AsUser gives settings that hold no credential for the data but this one.
func AsUser(s store.Settings, u User) store.Settings {
	a := splitURL(s.URL)
	s.URL, s.Username, s.Password = a.scheme+"://"+a.hosts+"/"+a.path, u.Name, u.Password
	return s
}

// SentinelTellsPassword reports whether AsUser would leave the password for the data in the settings, as Sentinel's.
func SentinelTellsPassword(s store.Settings) bool {
	o, err := optionsOf(s)
	return err == nil && o.SentinelPassword != "" && o.SentinelPassword == o.Password
}

// Check says what is wrong with settings, without connecting.
func Check(s store.Settings) error {
	_, err := optionsOf(s)
	return err
}
