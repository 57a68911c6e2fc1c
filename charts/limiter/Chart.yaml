apiVersion: v2
name: limiter
description: Exact rate limits, lockouts and idempotency for any Service, from a RateLimitPolicy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [rate-limit, idempotency, sidecar, redis]
