package request

import (
	"encoding/base64"
	"errors"
	"iter"
	"strings"
)

// Why a value that a request holds cannot be used.
var (
	ErrAmbiguous = errors.New("is given more than once, with different values")
	ErrMalformed = errors.New("is malformed")
	ErrTooLarge  = errors.New("is too large to read")
)

// A sole collects the places where a request gives a value, all of which must agree.
// An empty value is a missing one.
type sole struct {
	text string
	seen bool
	err  error
}

func (s *sole) add(text string) {
	// Applications trim names, and some count control characters as space.
	text = strings.TrimSpace(strings.TrimFunc(text, func(r rune) bool { return r <= ' ' }))
	if s.seen && text != s.text {
		s.fail(ErrAmbiguous)
	}
	s.text, s.seen = text, true
}

func (s *sole) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *sole) result() (string, error) {
	if s.err != nil {
		return "", s.err
	}
	return s.text, nil
}

// HeaderAliases gives the values of headers whose name differs from this one in
// underscores for dashes. CGI, WSGI and Rack applications cannot tell them apart,
// while a gateway that sets or strips the header does.
func (r *Request) HeaderAliases(canonical string) []string {
	var values []string
	for name, lines := range r.Header {
		if len(name) == len(canonical) && name != canonical && strings.Contains(name, "_") &&
			strings.EqualFold(strings.ReplaceAll(name, "_", "-"), strings.ReplaceAll(canonical, "_", "-")) {
			values = append(values, lines...)
		}
	}
	return values
}

// HeaderValue gives the one value of a header, or "".
func (r *Request) HeaderValue(canonical string) (string, error) {
	if canonical == "Host" {
		return r.NormalHost(), nil
	}
	var s sole
	add := func(lines []string) {
		for _, line := range lines {
			if canonical == "Authorization" {
				line = normalCredentials(line)
			}
			s.add(asText(line))
		}
	}
	add(r.Header[canonical])
	if aliases := r.HeaderAliases(canonical); len(aliases) > 0 {
		s.seen = true // an alias alone disagrees with the header's absence
		add(aliases)
	}
	return s.result()
}

// normalCredentials undoes the freedom that Authorization leaves in its scheme's case,
// the space after it, and the padding of Basic.
func normalCredentials(line string) string {
	i := strings.IndexAny(line, " \t")
	if i < 0 {
		return line
	}
	scheme, credentials := strings.ToLower(line[:i]), strings.TrimSpace(line[i:])
	if scheme == "basic" {
		if plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(credentials, "=")); err == nil {
			credentials = base64.StdEncoding.EncodeToString(plain)
		}
	}
	return scheme + " " + credentials
}

// BearerToken gives the token of the Authorization header, or "".
func (r *Request) BearerToken() (string, error) {
	credentials, err := r.HeaderValue("Authorization")
	if token, ok := strings.CutPrefix(credentials, "bearer "); ok {
		return token, nil
	}
	return "", err
}

// Cookie gives the one value of a cookie, without quotes or escapes, or "".
func (r *Request) Cookie(name string) (string, error) {
	var s sole
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			sentName, value, _ := strings.Cut(pair, "=")
			if sentName, _ = unescape(strings.TrimSpace(sentName)); !strings.EqualFold(sentName, name) {
				// Some servers also start a cookie after a comma or a space.
				if strings.Contains(pair, ","+name+"=") || strings.Contains(strings.TrimSpace(pair), " "+name+"=") {
					s.fail(ErrMalformed)
				}
				continue
			}
			value = strings.TrimSpace(value)
			if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
				value = value[1 : len(value)-1]
			}
			// What follows a comma or an escape inside quotes, servers read in many ways.
			if strings.ContainsAny(value, `"\`) && !strings.HasPrefix(value, "{") {
				s.fail(ErrMalformed)
			}
			value, _ = unescape(strings.ReplaceAll(value, "+", " "))
			s.add(strings.ReplaceAll(value, "+", " "))
		}
	}
	return s.result()
}

// A Pair is one decoded field of a query or a form.
type Pair struct {
	Name, Value string
	wellFormed  bool
}

// Pairs gives the fields of a query or a form in their order.
func Pairs(encoded string) iter.Seq[Pair] {
	return func(yield func(Pair) bool) {
		for field := range strings.SplitSeq(encoded, "&") {
			if field == "" {
				continue
			}
			name, value, _ := strings.Cut(strings.ReplaceAll(field, "+", " "), "=")
			var p Pair
			p.Name, _ = unescape(name)
			if p.Value, p.wellFormed = unescape(value); !yield(p) {
				return
			}
		}
	}
}

// QueryValue gives the one value of a query parameter, or "".
func (r *Request) QueryValue(name string) (string, error) {
	var s sole
	s.addFields(r.Query, name)
	return s.result()
}

// addFields adds a field's values from a query or a form.
func (s *sole) addFields(encoded, name string) {
	read := func(encoded string) {
		for p := range Pairs(encoded) {
			s.addField(p, name)
		}
	}
	read(encoded)
	// Older servers also cut at semicolons.
	if strings.Contains(encoded, ";") {
		read(strings.ReplaceAll(encoded, ";", "&"))
	}
}

var brackets = strings.NewReplacer("][", ".", "[", ".", "]", "")

// addField takes user[name] for user.name, as Rails, PHP and Express do. To them
// user.name[] is a list, which is no value to count by.
func (s *sole) addField(p Pair, name string) {
	sent := strings.TrimSpace(p.Name)
	if strings.EqualFold(sent, name) || strings.EqualFold(strings.TrimPrefix(brackets.Replace(sent), "."), name) {
		if !p.wellFormed {
			s.fail(ErrMalformed)
		}
		s.add(p.Value)
	} else if strings.Contains(sent, "[") && strings.HasPrefix(lower(brackets.Replace(sent)), lower(brackets.Replace(name))+".") {
		s.fail(ErrMalformed)
	}
}
