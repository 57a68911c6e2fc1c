// Command kubectl-ratelimit is Limiter's kubectl plugin.
package main

import (
	"os"

	"github.com/limiter-operator/limiter/internal/plugin"
)

func main() { os.Exit(plugin.Main()) }
