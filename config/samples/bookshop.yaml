# The policy of make demo.
apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: bookshop}
spec:
  targetRefs: [{name: bookshop}]
  rules:
  - name: browse
    match: [{paths: [/books/**]}]
    limits:
    - {name: per-ip, requests: 3, per: 10s, lockout: {duration: 60s}}
  - name: orders
    match: [{paths: [/orders], methods: [POST]}]
    idempotency:
      caller: [{type: Header, name: X-User-Id}]
