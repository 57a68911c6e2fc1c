package request

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

// unescape decodes percent escapes. Unlike net/url it keeps a broken one as it stands,
// as most servers do, and reports that there was one.
func unescape(s string) (text string, wellFormed bool) {
	if !strings.Contains(s, "%") {
		return asText(s), true
	}
	b, wellFormed := make([]byte, 0, len(s)), true
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' {
			if n, err := strconv.ParseUint(s[i+1:min(i+3, len(s))], 16, 8); err == nil && i+2 < len(s) {
				c, i = byte(n), i+2
			} else {
				wellFormed = false
			}
		}
		b = append(b, c)
	}
	return asText(string(b)), wellFormed
}

// asText reads what is not UTF-8 as Latin-1, which is how the servers that accept it do.
func asText(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	text, _ := charmap.ISO8859_1.NewDecoder().String(s) // every byte is a character
	return text
}

// lower maps all letter cases of a text to one. Going through upper case joins
// pairs such as ſ and s, which some applications compare as equal.
func lower(s string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, s)
}

// Fold maps all letter cases and Unicode forms of a text to one.
func Fold(s string) string { return norm.NFKC.String(lower(norm.NFKC.String(s))) }
