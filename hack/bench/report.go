package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/limiter-operator/limiter/internal/testbed"
)

type pair struct{ workload, contender string }

type report struct {
	samples map[pair][]sample
	idle    []idleness
}

var shown = []string{ours, rival, traefik, unshared}

// median gives each figure's, for the better of a contender's one and two workers.
func (r *report) median(workload, contender string) (best sample) {
	for _, name := range []string{contender, contender + "/2"} {
		var m sample
		for figure := range m {
			var values []float64
			for _, s := range r.samples[pair{workload, name}] {
				values = append(values, s[figure])
			}
			if slices.Sort(values); len(values) > 0 {
				m[figure] = values[len(values)/2]
			}
		}
		if m[rate] > best[rate] {
			best = m
		}
	}
	return best
}

func (r *report) tables() string {
	var b strings.Builder
	b.WriteString("| Workload | Proxy | Requests/s | Limiter is | p50 ms | p99 ms | Proxy µs | Redis µs | Peak MiB |\n| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |\n")
	var flood string
	for _, w := range workloads {
		own, title := r.median(w.Name, ours), w.Name
		for _, name := range shown {
			m, ratio := r.median(w.Name, name), ""
			if m[rate] == 0 {
				continue
			} else if name != ours && own[rate] > 0 {
				ratio = fmt.Sprintf("%.2f×", own[rate]/m[rate])
			}
			fmt.Fprintf(&b, "| %s | %s | %.0f | %s | %.2f | %.2f | %.1f | %.1f | %.0f |\n", title, name, m[rate], ratio, m[p50], m[p99], m[proxyCPU], m[redisCPU], m[memory])
			title = ""
		}
		if w.Refused && own[rate] > 0 {
			flood = fmt.Sprintf("\nIn the flood, Limiter asks Redis %.2f times a second for each client.\n", own[lookups]/float64(w.Clients))
		}
	}
	if b.WriteString(flood); len(r.idle) > 0 {
		b.WriteString("\n| Idle connections | Resident MiB | Of that, the program's file | KiB for each |\n| ---: | ---: | ---: | ---: |\n")
	}
	for _, i := range r.idle {
		each := ""
		if i.connections > 0 {
			each = fmt.Sprintf("%.1f", (i.resident-r.idle[0].resident)*1024/float64(i.connections))
		}
		fmt.Fprintf(&b, "| %d | %.1f | %.1f | %s |\n", i.connections, i.resident, i.files, each)
	}
	return b.String()
}

// chart draws each workload's rates against the fastest of them.
func (r *report) chart() string {
	const left, widest, row = 190, 440, 18
	var bars strings.Builder
	y := 40
	for _, w := range workloads {
		if r.median(w.Name, rival)[rate] == 0 {
			continue
		}
		fastest := 0.0
		for _, name := range shown {
			fastest = max(fastest, r.median(w.Name, name)[rate])
		}
		y += row + 6
		fmt.Fprintf(&bars, "<text x=\"12\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y-5, w.Name)
		for _, name := range shown {
			n, colour := r.median(w.Name, name)[rate], map[string]string{ours: "#1f6feb", rival: "#6e7781", traefik: "#6e7781", unshared: "#d0d7de"}[name]
			width := int(widest * n / fastest)
			fmt.Fprintf(&bars, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/><text x=\"%d\" y=\"%d\">%.0f</text>\n",
				left-8, y+12, name, left, y, width, row-3, colour, left+width+6, y+12, n)
			y += row
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-size="15">Requests a second, median of %d runs. Each workload has its own scale.</text>
%s</svg>
`, y+12, *runs, &bars)
}

func (r *report) save() error {
	const begin, end = "<!-- make bench writes from here -->\n", "<!-- to here -->\n"
	page := testbed.Path("docs/performance.md")
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return errors.New(page + " lacks its markers")
	}
	return errors.Join(os.WriteFile(page, []byte(before+begin+r.tables()+end+after), 0o644), os.WriteFile(testbed.Path("docs/performance.svg"), []byte(r.chart()), 0o644))
}
