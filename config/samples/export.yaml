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
      cost:   # what is not a plain number costs too much, since an error would cost 1
        expression: '!has(request.query.rows) ? 1000 : request.query.rows.matches("^[0-9]{1,9}$") ? int(request.query.rows) : 100001'
    - {name: parallel, algorithm: Concurrency, requests: 2, key: *user}
