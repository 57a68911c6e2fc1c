package v1

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// Duration is a span of time in whole ms, s, m, h and d, also combined: 500ms, 1h30m, 7d.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')",message="must be whole numbers with the units ms, s, m, h or d, such as 10s or 1h30m"
type Duration string

var (
	durationSyntax = regexp.MustCompile(`^([0-9]{1,9}(ms|s|m|h|d))+$`)
	durationTerm   = regexp.MustCompile(`([0-9]+)(ms|s|m|h|d)`)
	durationUnits  = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

// Parse gives the span that d names.
func (d Duration) Parse() (time.Duration, error) {
	if len(d) > 32 || !durationSyntax.MatchString(string(d)) {
		return 0, fmt.Errorf("%q must be whole numbers with the units ms, s, m, h or d, such as 10s or 1h30m", d)
	}
	const longest = 100 * 365 * 24 * time.Hour
	var sum time.Duration
	for _, term := range durationTerm.FindAllStringSubmatch(string(d), -1) {
		n, err := strconv.ParseInt(term[1], 10, 64)
		unit := durationUnits[term[2]]
		if err != nil || n > int64((longest-sum)/unit) {
			return 0, fmt.Errorf("%q is longer than 100 years", d)
		}
		sum += time.Duration(n) * unit
	}
	return sum, nil
}
