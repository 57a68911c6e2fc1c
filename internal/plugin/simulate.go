package plugin

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/limiter-operator/limiter/internal/accesslog"
	"github.com/limiter-operator/limiter/internal/simulate"
)

const (
	timeLayout    = "2006-01-02 15:04:05Z"
	progressEvery = 200_000
	linesNamed    = 5
)

// unreadable are the lines of one log that hold no request, for one reason.
type unreadable struct {
	File   string `json:"file"`
	Reason string `json:"reason"`
	Count  int    `json:"count"`
	First  []int  `json:"firstLines"`
}

type replay struct {
	simulate.Report
	Unreadable []*unreadable `json:"unreadable,omitempty"`

	simulation *simulate.Simulation
	upstream   string
	lines      int
}

func (p *plugin) simulateCommand() *cobra.Command {
	var (
		files, trusted []string
		top            int
		r              replay
	)
	c := &cobra.Command{
		Use: "simulate -f POLICY ACCESS_LOG...", Short: "Show whom policies would have refused, from an access log", Args: cobra.MinimumNArgs(1),
		Long: "Replay access logs against policies, offline and on the logs' own clock.\n\n" +
			"A log is in common, combined, ingress-nginx or JSON format, and may be gzipped. Give several oldest first, or - for standard input.",
		Example: "  kubectl ratelimit simulate -f policy.yaml access.log.1.gz access.log",
		RunE: func(_ *cobra.Command, logs []string) error {
			if len(files) == 0 {
				return errors.New("give the policies with -f")
			}
			documents, err := loadPolicies(files)
			if err != nil {
				return err
			} else if err := trust(documents, trusted); err != nil {
				return err
			}
			r.simulation = simulate.New(documents)
			for _, log := range logs {
				if err := p.replayLog(&r, log); err != nil {
					return fmt.Errorf("%s: %w", log, err)
				}
			}
			r.Report = r.simulation.Report(top)
			return p.printReplay(&r)
		},
	}
	addFiles(c, &files)
	addTrusted(c, &trusted)
	c.Flags().IntVar(&top, "top", 10, "How many clients to list for each limit")
	c.Flags().StringVar(&r.upstream, "upstream", "", "In an ingress-nginx log, take only the lines of this upstream (namespace-service-port)")
	return c
}

func (p *plugin) replayLog(r *replay, name string) (err error) {
	f := os.Stdin
	if name != "-" {
		if f, err = os.Open(name); err != nil {
			return errors.Unwrap(err)
		}
		defer f.Close()
	}
	log, err := accesslog.NewReader(f)
	if err != nil {
		return err
	}
	ending := "\n"
	if term.IsTerminal(int(os.Stderr.Fd())) {
		ending = "\r"
		defer fmt.Fprint(p.errOut, "\x1b[K")
	}
	for entry := new(accesslog.Entry); ; {
		err := log.Read(entry)
		if reason, ok := errors.AsType[accesslog.LineError](err); ok {
			r.skip(name, string(reason), log.Line)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if errors.Is(err, io.ErrUnexpectedEOF) {
			r.skip(name, "the compressed file is cut short here", log.Line+1)
			return nil
		} else if err != nil {
			return err
		} else if r.upstream == "" || r.upstream == entry.Upstream {
			r.simulation.Add(entry)
		}
		if r.lines++; r.lines%progressEvery == 0 {
			fmt.Fprintf(p.errOut, "%d lines read%s", r.lines, ending)
		}
	}
}

func (r *replay) skip(file, reason string, line int) {
	i := slices.IndexFunc(r.Unreadable, func(u *unreadable) bool { return u.File == file && u.Reason == reason })
	if i < 0 {
		i, r.Unreadable = len(r.Unreadable), append(r.Unreadable, &unreadable{File: file, Reason: reason})
	}
	if u := r.Unreadable[i]; u.Count < linesNamed {
		u.First = append(u.First, line)
	}
	r.Unreadable[i].Count++
}

func (p *plugin) printReplay(r *replay) error {
	if r.Requests > 0 && p.format != "" {
		return encode(p, r)
	} else if r.Requests > 0 {
		p.printReport(&r.Report)
	}
	for _, u := range r.Unreadable {
		lines := strings.ReplaceAll(strings.Trim(fmt.Sprint(u.First), "[]"), " ", ", ")
		if u.Count > len(u.First) {
			lines += fmt.Sprintf(" and %d more", u.Count-len(u.First))
		}
		p.warn("Could not read %s, line %s: %s.", u.File, lines, u.Reason)
	}
	if r.Requests == 0 && r.upstream != "" {
		return fmt.Errorf("the log holds no request for the upstream %s", r.upstream)
	} else if r.Requests == 0 {
		return errors.New("the log holds no request")
	}
	return nil
}

func (p *plugin) printReport(r *simulate.Report) {
	n := strconv.Itoa
	p.say("%d requests from %s to %s", r.Requests, r.From.Format(timeLayout), r.To.Format(timeLayout))
	p.say("%d would have been refused (%.1f%%)", r.Refused, 100*float64(r.Refused)/float64(r.Requests))
	if r.Shadow > 0 {
		p.say("%d more would have been if Shadow limits were enforced", r.Shadow)
	}
	if r.Rejected > 0 {
		p.say("%d would have been rejected for a missing or ambiguous key", r.Rejected)
	}
	limits := [][]string{{"POLICY", "RULE", "LIMIT", "CHECKED", "REFUSED", "LOCKOUTS", "CLIENTS"}}
	clients := [][]string{{"LIMIT", "REFUSED", "LOCKOUTS", "FIRST", "LAST", "CLIENT"}}
	periods := [][]string{{"FROM", "REQUESTS", "REFUSED", "SHADOW", "LOCKOUTS"}}
	for _, l := range r.Limits {
		name := l.Name + map[bool]string{true: " (shadow)"}[l.IsShadow]
		limits = append(limits, []string{l.Policy, l.Rule, name, n(l.Checked), n(l.Refused), n(l.Lockouts), n(l.Clients)})
		for _, c := range l.Top {
			clients = append(clients, []string{strings.TrimPrefix(l.Rule+"/"+name, "/"), n(c.Refused), n(c.Lockouts), c.First.Format(timeLayout), c.Last.Format(timeLayout), c.Client})
		}
	}
	for _, period := range r.Periods {
		periods = append(periods, []string{period.From.Format(timeLayout), n(period.Requests), n(period.Refused), n(period.Shadow), n(period.Lockouts)})
	}
	for _, rows := range [][][]string{limits, clients, periods} {
		if len(rows) > 1 {
			p.say("")
			p.table(rows)
		}
	}
	for i, note := range r.Notes {
		if i == 0 {
			p.say("")
		}
		p.say("Note: %s", note)
	}
}
