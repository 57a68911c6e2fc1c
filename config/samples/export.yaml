apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: export}
spec:
  targetRefs: [{name: shop}]
  rules:
  - name: export
    match: [{paths: [/export]}]
    limits:
    - name: rows
      algorithm: TokenBucket
      requests: 100000
      per: 1h
      key: &user [{type: Header, name: X-User-Id, ifMissing: Reject}]   # set by your gateway
      cost: {expression: 'int(request.query.?rows.orValue("1000"))'}
    - {name: parallel, algorithm: Concurrency, requests: 2, key: *user}
