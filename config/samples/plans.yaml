apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: plans}
spec:
  targetRefs: [{name: shop}]
  jwt:
    issuer: https://id.example.com
    audiences: [shop]
    jwksURI: https://id.example.com/keys
  limits:
  - name: rate
    algorithm: TokenBucket
    requests: 10
    per: 1m
    key: &account [{type: JWTClaim, name: sub, ifMissing: ClientIP}]
    overrides:
    - {when: 'claims.?plan.orValue("") == "pro"', requests: 600, burst: 100}
    - {when: 'claims.?plan.orValue("") == "unlimited"', unlimited: true}
  - name: monthly
    requests: 1000
    calendar: Month
    key: *account
    overrides:
    - {when: 'claims.?plan.orValue("") == "pro"', requests: 1000000}
    - {when: 'claims.?plan.orValue("") == "unlimited"', unlimited: true}
    response: {status: 402, body: '{"message": "The quota for this month is used up"}'}
