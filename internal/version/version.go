// Package version names the build.
package version

import "runtime/debug"

// release is set by the linker.
var release string

// String gives the release, or else what Go knows of the module's version.
func String() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok {
		return info.Main.Version
	}
	return release
}
