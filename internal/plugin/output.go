package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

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

func (p *plugin) table(rows [][]string) {
	w := tabwriter.NewWriter(p.out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = safe(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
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
	// JSON leaves some control characters as they are.
	var b strings.Builder
	for _, r := range string(raw) {
		if r == '\n' || unicode.IsPrint(r) {
			b.WriteRune(r)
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
