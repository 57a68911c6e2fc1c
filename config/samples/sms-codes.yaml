apiVersion: limiter.dev/v1
kind: RateLimitPolicy
metadata: {name: sms-codes}
spec:
  targetRefs: [{name: shop}]
  onStoreFailure: Deny   # each message costs money
  response:
    body: '{"message": "Please wait before you ask for another code"}'
  rules:
  - name: send
    match: [{paths: [/sms/code], methods: [POST]}]
    limits:
    - name: pause
      requests: 1
      per: 1m
      key: &phone
      - type: Expression
        expression: string(request.body.phone).split("").filter(c, c >= "0" && c <= "9").join()
        ifMissing: Reject
    - {name: daily, requests: 5, calendar: Day, key: *phone}
    - {name: per-address, requests: 10, per: 1h}
