package printable

import "testing"

func TestText(t *testing.T) {
	for _, c := range []struct {
		text string
		most int
		want string
	}{
		{"alice", 5, "alice"},
		{"Zoë 淮", 20, "Zoë 淮"},
		{"\x1b[2J\r\n\t\x7f", 40, `\x1b[2J\r\n\t\x7f`},
		{"\u009b\u202e\U000e0001", 40, `\u009b\u202e\U000e0001`},
		{"\x9b", 40, "\ufffd"},
		{"abcdefg", 6, "abc…"},
		{"ééééé", 8, "éé…"},
		{"a\x1b\x1b", 7, "a…"},
		{"abc", 2, ""},
	} {
		if got := Text(c.text, c.most); got != c.want || Text(got, c.most) != got {
			t.Errorf("Text(%q, %d) = %q, want %q, and the same again", c.text, c.most, got, c.want)
		}
	}
}
