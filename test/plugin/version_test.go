package plugin

import (
	"strings"
	"testing"
)

func TestVersionIsTheSameInEveryFormat(t *testing.T) {
	t.Parallel()
	version := strings.TrimSpace(offline(t).runs("version").stdout)
	if got := decode[map[string]string](offline(t).runs("version", "-o", "json"))["version"]; got != version || got == "" {
		t.Errorf("the version is %q as JSON, and %q as text", got, version)
	}
	offline(t).runs("version", "-o", "yaml").says("version: ", version)
	offline(t).runs("--version").says(version)
}
