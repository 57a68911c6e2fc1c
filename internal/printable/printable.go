// Package printable makes text from clients fit for a status, a log or a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Text escapes what is not printable, and cuts the result to at most this many bytes.
func Text(s string, most int) string {
	if len(s) <= most && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	const more = "…"
	var b strings.Builder
	fits := 0
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		switch {
		case b.Len() > most && most < len(more):
			return ""
		case b.Len() > most:
			return b.String()[:fits] + more
		case b.Len() <= most-len(more):
			fits = b.Len()
		}
	}
	return b.String()
}
