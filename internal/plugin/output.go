package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/limiter-operator/limiter/internal/printable"
)

// Everything is printed through this file, so that no client's text acts on the terminal.

func safe(text string) string { return printable.Text(text, 4096) }

func (p *plugin) say(format string, args ...any) {
	fmt.Fprintln(p.out, safe(fmt.Sprintf(format, args...)))
}

func (p *plugin) warn(format string, args ...any) {
	fmt.Fprintln(p.errOut, safe(fmt.Sprintf(format, args...)))
}

func (p *plugin) table(rows [][]string) { p.moreRows(map[int]int{}, rows) }

// moreRows keeps to the widths of a table's columns so far, and widens them as needed.
func (p *plugin) moreRows(widths map[int]int, rows [][]string) {
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(safe(cell), "-")
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			fmt.Fprintf(p.out, "%-*s   ", widths[i], cell)
		}
		fmt.Fprintln(p.out, row[last])
	}
}

// A format is the value of --output. It is empty for text.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if *f = format(text); text != "json" && text != "yaml" {
		return errors.New("must be json or yaml")
	}
	return nil
}

// encode prints a value in the format that was asked for.
func encode[T any](p *plugin, value T) error {
	raw, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	// JSON and YAML leave some control characters as they are. YAML would undo an escape, so there it becomes text.
	var b strings.Builder
	for _, r := range string(raw) {
		if r == '\n' || unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		if p.format == "yaml" {
			b.WriteString(`\` + safe(string(r)))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	text := []byte(b.String() + "\n")
	if p.format == "yaml" {
		if text, err = yaml.JSONToYAML(text); err != nil {
			return err
		}
	}
	_, err = p.out.Write(text)
	return err
}
