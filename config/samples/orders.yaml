apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: orders}
spec:
  targetRefs: [{name: shop}]
  rules:
  - name: api
    match: [{paths: [/orders], methods: [POST]}]
    idempotency:
      source: Header
      required: true
      caller: [{type: Header, name: X-User-Id}]   # set by your gateway
  - name: form
    match: [{paths: [/checkout], methods: [POST]}]
    idempotency:
      source: Fingerprint
      ttl: 30s
      caller: [{type: Cookie, name: session}]
