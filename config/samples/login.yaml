apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: login}
spec:
  targetRefs: [{name: shop}]
  clientIP:
    trustedProxies: [10.244.0.0/16]   # the network of your ingress's pods
  rules:
  - name: login
    match: [{paths: [/login], methods: [POST]}]
    limits:
    - name: per-account
      requests: 5
      per: 10m
      key: [{type: BodyField, name: username, ignoreCase: true, redact: false}]
      countStatuses: [401, 403]
      lockout: {duration: 15m, maxDuration: 4h}
    - name: per-address
      requests: 20
      per: 10m
      countStatuses: [401, 403]
      lockout: {duration: 1h}
