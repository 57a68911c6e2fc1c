apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: shadow}
spec:
  targetRefs: [{name: shop}]
  limits:
  - {name: today, requests: 100, per: 1m}
  - {name: stricter, mode: Shadow, requests: 20, per: 1m, lockout: {duration: 5m}}
