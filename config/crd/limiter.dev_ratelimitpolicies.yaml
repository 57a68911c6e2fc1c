---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ratelimitpolicies.limiter.dev
spec:
  group: limiter.dev
  names:
    kind: RateLimitPolicy
    listKind: RateLimitPolicyList
    plural: ratelimitpolicies
    shortNames:
    - rlp
    singular: ratelimitpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.targets
      name: Targets
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .status.proxies.expected
      name: Pods
      type: integer
    - jsonPath: .status.proxies.programmed
      name: Proxies
      type: integer
    - jsonPath: .status.activeLockouts
      name: Lockouts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          RateLimitPolicy limits the requests that reach the pods of some Services.
          Every policy that targets a pod's port applies, and a request passes only if
          all of them allow it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: What to limit, and how.
            properties:
              allowOrigins:
                description: |-
                  Origins whose scripts may read the sidecar's own answers, such as
                  https://shop.example.com, or "*" for any origin without credentials.
                items:
                  maxLength: 300
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              clientIP:
                description: How the client's address is found. Each field defaults
                  to the installation's.
                properties:
                  header:
                    description: |-
                      The header in which they name the client: X-Forwarded-For (default), Forwarded,
                      or any that holds addresses, such as X-Real-IP.
                    maxLength: 128
                    pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                    type: string
                  ipv4Prefix:
                    description: 'IPv4 clients in one network of this size count as
                      one. Default: 32.'
                    format: int32
                    maximum: 32
                    minimum: 1
                    type: integer
                  ipv6Prefix:
                    description: 'IPv6 clients in one network of this size count as
                      one. Default: 64.'
                    format: int32
                    maximum: 128
                    minimum: 1
                    type: integer
                  trustedProxies:
                    description: Networks or addresses of the proxies in front of
                      the pod. An empty list trusts none.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              exempt:
                description: Requests that match any of these skip the whole policy.
                items:
                  description: Match selects requests. Every field that is set must
                    hold.
                  properties:
                    clientCIDRs:
                      description: Networks or addresses, any of which may hold the
                        client's address.
                      items:
                        maxLength: 49
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    headers:
                      description: Headers, all of which must match.
                      items:
                        description: HeaderMatch selects requests by one header.
                        properties:
                          name:
                            description: The header's name, in any case.
                            maxLength: 128
                            pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                            type: string
                          value:
                            description: 'Its exact value. Default: any, so the header
                              need only be present.'
                            maxLength: 1024
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    hosts:
                      description: |-
                        Host names without a port, any of which may match. A leading "*." stands for
                        one or more labels.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    methods:
                      description: Methods in capitals, any of which may match. HEAD
                        is matched as GET.
                      items:
                        maxLength: 32
                        pattern: ^[A-Z][A-Z_-]*$
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    paths:
                      description: |-
                        Path templates, any of which may match. A segment is a literal, {param} or *
                        for any one segment, or a closing ** for any number, none too. Paths are
                        compared as applications read them: percent-decoded, without letter case,
                        ;parameters, or doubled and trailing slashes. Default: /**.
                      items:
                        maxLength: 512
                        pattern: ^/
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    when:
                      description: A CEL expression that must be true. One that fails
                        to evaluate is false.
                      maxLength: 2048
                      type: string
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              jwt:
                description: How the Authorization bearer token is verified, for JWTClaim
                  keys and `claims`.
                properties:
                  audiences:
                    description: 'The token''s aud must hold one of these. Default:
                      any.'
                    items:
                      maxLength: 512
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  insecureSkipVerify:
                    description: Reads claims without checking the signature. Safe
                      only behind a gateway that does.
                    type: boolean
                  issuer:
                    description: 'The token''s iss must equal this. Default: any.'
                    maxLength: 512
                    type: string
                  jwks:
                    description: The key set itself, as JSON text.
                    maxLength: 65536
                    minLength: 1
                    type: string
                  jwksURI:
                    description: Where the sidecars fetch the issuer's JSON Web Key
                      Set.
                    maxLength: 2048
                    pattern: ^https?://
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of jwksURI, jwks and insecureSkipVerify
                  rule: '(has(self.jwksURI) ? 1 : 0) + (has(self.jwks) ? 1 : 0) +
                    (has(self.insecureSkipVerify) && self.insecureSkipVerify ? 1 :
                    0) == 1'
              limits:
                description: Limits on every request that is not exempt.
                items:
                  description: |-
                    Limit is one allowance, counted for each client. A counter belongs to the policy,
                    rule, limit, algorithm, window and key: editing requests or burst keeps what was
                    used, and editing any of those starts afresh.
                  properties:
                    algorithm:
                      description: |-
                        How requests are counted. SlidingWindow (default with per) is an exact log of at
                        most 10000 requests. SlidingWindowCounter weighs two counters. FixedWindow opens
                        with a client's first request. TokenBucket, LeakyBucket and GCRA allow a burst and
                        then a steady rate. Concurrency counts requests in flight.
                      enum:
                      - SlidingWindow
                      - SlidingWindowCounter
                      - FixedWindow
                      - TokenBucket
                      - LeakyBucket
                      - GCRA
                      - Concurrency
                      type: string
                    burst:
                      description: |-
                        For TokenBucket, LeakyBucket and GCRA: how many requests may come at once.
                        Default: requests.
                      format: int32
                      maximum: 1000000000
                      minimum: 1
                      type: integer
                    calendar:
                      description: 'Instead of per: a fixed window that follows the
                        Day or Month in UTC.'
                      enum:
                      - Day
                      - Month
                      type: string
                    cost:
                      description: 'How much of the limit a request uses. Default:
                        1.'
                      properties:
                        expression:
                          description: |-
                            CEL that gives a number, which is rounded up. A result below 1, or a failure to
                            evaluate, costs 1.
                          maxLength: 2048
                          type: string
                        value:
                          description: The same cost for every request.
                          format: int32
                          maximum: 1000000000
                          minimum: 1
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and expression
                        rule: has(self.value) != has(self.expression)
                    countStatuses:
                      description: |-
                        Counts only requests with these answers: statuses (401), classes (4xx), or
                        exceptions ("!304"). A request holds a reservation until it is answered, and
                        counts if its client leaves first.
                      items:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 4
                        pattern: ^!?[1-5]([0-9][0-9]|xx|XX)$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a status from 100 to 599
                          rule: type(self) != int || self >= 100 && self <= 599
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                    key:
                      description: 'What tells clients apart. Default: ClientIP.'
                      items:
                        description: KeyPart is one part of what tells clients apart.
                        properties:
                          expression:
                            description: 'For type Expression: CEL that gives a string,
                              a number or a boolean.'
                            maxLength: 2048
                            type: string
                          ifMissing:
                            description: |-
                              What a request without the value counts as. Shared (default) is one counter for
                              all of them, ClientIP is its address, Skip passes over the limit, and Reject
                              (default for an idempotency caller) answers 400.
                            enum:
                            - Shared
                            - ClientIP
                            - Skip
                            - Reject
                            type: string
                          ignoreCase:
                            description: Counts values that differ only in letter
                              case or Unicode form as one.
                            type: boolean
                          name:
                            description: |-
                              The name of the header, cookie, parameter, claim or field. Nested claims and
                              JSON fields are named by a dotted path.
                            maxLength: 128
                            minLength: 1
                            type: string
                          redact:
                            description: |-
                              Keeps the value out of Redis, status, Events and logs. Default: true for Cookie,
                              Query, BodyField and Expression, and for headers whose name contains auth,
                              token, key, secret, session or cookie.
                            type: boolean
                          type:
                            description: |-
                              Where the value comes from. ClientIP is the client's address. Header, Cookie,
                              Query, PathParam, JWTClaim and BodyField take a name. Fingerprint is the method,
                              path, sorted query and body. Path is the normalised path, and Route the method
                              with the matched template. Global is the same for everyone.
                            enum:
                            - ClientIP
                            - Header
                            - Cookie
                            - Query
                            - PathParam
                            - JWTClaim
                            - BodyField
                            - Fingerprint
                            - Expression
                            - Method
                            - Path
                            - Route
                            - Global
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: name is required for Header, Cookie, Query, PathParam,
                            JWTClaim and BodyField, and allowed for no other type
                          rule: has(self.name) == (self.type in ['Header', 'Cookie',
                            'Query', 'PathParam', 'JWTClaim', 'BodyField'])
                        - message: expression is required for type Expression, and
                            allowed for no other
                          rule: has(self.expression) == (self.type == 'Expression')
                      maxItems: 8
                      type: array
                      x-kubernetes-list-type: atomic
                    lockout:
                      description: Locks out a client that exceeds the limit.
                      properties:
                        duration:
                          description: How long the first lockout lasts, from 10ms
                            to 365d.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be whole numbers with the units ms, s, m,
                              h or d, such as 10s or 1h30m
                            rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                        forgetAfter:
                          description: 'How long after a lockout''s end the next one
                            still doubles. Default: 24h.'
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be whole numbers with the units ms, s, m,
                              h or d, such as 10s or 1h30m
                            rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                        maxDuration:
                          description: Doubles each further lockout, up to this long.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be whole numbers with the units ms, s, m,
                              h or d, such as 10s or 1h30m
                            rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                        scope:
                          description: |-
                            What the client is locked out of: the requests of this Limit (default), or all
                            of the Policy's.
                          enum:
                          - Limit
                          - Policy
                          type: string
                      required:
                      - duration
                      type: object
                      x-kubernetes-validations:
                      - message: forgetAfter needs maxDuration
                        rule: '!has(self.forgetAfter) || has(self.maxDuration)'
                    match:
                      description: Narrows the limit to requests that match any entry.
                      items:
                        description: Match selects requests. Every field that is set
                          must hold.
                        properties:
                          clientCIDRs:
                            description: Networks or addresses, any of which may hold
                              the client's address.
                            items:
                              maxLength: 49
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          headers:
                            description: Headers, all of which must match.
                            items:
                              description: HeaderMatch selects requests by one header.
                              properties:
                                name:
                                  description: The header's name, in any case.
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                  type: string
                                value:
                                  description: 'Its exact value. Default: any, so
                                    the header need only be present.'
                                  maxLength: 1024
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          hosts:
                            description: |-
                              Host names without a port, any of which may match. A leading "*." stands for
                              one or more labels.
                            items:
                              maxLength: 253
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          methods:
                            description: Methods in capitals, any of which may match.
                              HEAD is matched as GET.
                            items:
                              maxLength: 32
                              pattern: ^[A-Z][A-Z_-]*$
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          paths:
                            description: |-
                              Path templates, any of which may match. A segment is a literal, {param} or *
                              for any one segment, or a closing ** for any number, none too. Paths are
                              compared as applications read them: percent-decoded, without letter case,
                              ;parameters, or doubled and trailing slashes. Default: /**.
                            items:
                              maxLength: 512
                              pattern: ^/
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          when:
                            description: A CEL expression that must be true. One that
                              fails to evaluate is false.
                            maxLength: 2048
                            type: string
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    maxDelay:
                      description: |-
                        For LeakyBucket: spaces requests evenly, holding each for up to this long,
                        at most 1m.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be whole numbers with the units ms, s, m, h
                          or d, such as 10s or 1h30m
                        rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                    mode:
                      description: Replaces the policy's mode.
                      enum:
                      - Enforce
                      - Shadow
                      type: string
                    name:
                      description: Identifies the limit in status, metrics and quota
                        headers.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      type: string
                    onStoreFailure:
                      description: Replaces the policy's onStoreFailure.
                      enum:
                      - Local
                      - Allow
                      - Deny
                      type: string
                    overrides:
                      description: The first that matches replaces requests and burst.
                      items:
                        description: Override gives some requests another allowance
                          on the same counter.
                        properties:
                          burst:
                            description: 'Replaces the limit''s burst. Default: this
                              override''s requests.'
                            format: int32
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                          requests:
                            description: Replaces the limit's requests.
                            format: int32
                            maximum: 1000000000
                            minimum: 0
                            type: integer
                          unlimited:
                            description: These requests skip the limit and its lockouts.
                            type: boolean
                          when:
                            description: CEL that selects the requests.
                            maxLength: 2048
                            type: string
                        required:
                        - when
                        type: object
                        x-kubernetes-validations:
                        - message: set either requests, with an optional burst, or
                            unlimited
                          rule: 'has(self.unlimited) && self.unlimited ? !has(self.requests)
                            && !has(self.burst) : has(self.requests)'
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                    per:
                      description: The window, from 10ms to 31d.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be whole numbers with the units ms, s, m, h
                          or d, such as 10s or 1h30m
                        rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                    requests:
                      description: How many requests a client may make. 0 refuses
                        every request.
                      format: int32
                      maximum: 1000000000
                      minimum: 0
                      type: integer
                    response:
                      description: Replaces the policy's response, field by field.
                      properties:
                        body:
                          description: 'Sent as it stands. Default: {"message": "Rate
                            limit exceeded"}.'
                          maxLength: 16384
                          type: string
                        contentType:
                          description: 'Default: application/json.'
                          maxLength: 256
                          type: string
                        headers:
                          description: Further headers.
                          items:
                            description: Header is one header of an answer.
                            properties:
                              name:
                                description: The header's name.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                type: string
                              value:
                                description: Its value.
                                maxLength: 1024
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        status:
                          description: 'The status, from 200 to 599. Default: 429,
                            or 409 for a duplicate.'
                          format: int32
                          maximum: 599
                          minimum: 200
                          type: integer
                      type: object
                  required:
                  - name
                  - requests
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of per and calendar, or neither with
                      algorithm Concurrency
                    rule: 'has(self.algorithm) && self.algorithm == ''Concurrency''
                      ? !has(self.per) && !has(self.calendar) : has(self.per) != has(self.calendar)'
                  - message: calendar needs algorithm FixedWindow
                    rule: '!has(self.calendar) || !has(self.algorithm) || self.algorithm
                      == ''FixedWindow'''
                  - message: burst needs algorithm TokenBucket, LeakyBucket or GCRA
                    rule: '!has(self.burst) || has(self.algorithm) && self.algorithm
                      in [''TokenBucket'', ''LeakyBucket'', ''GCRA'']'
                  - message: maxDelay needs algorithm LeakyBucket
                    rule: '!has(self.maxDelay) || has(self.algorithm) && self.algorithm
                      == ''LeakyBucket'''
                  - message: SlidingWindow holds at most 10000 requests; use SlidingWindowCounter
                    rule: '!has(self.per) || has(self.algorithm) && self.algorithm
                      != ''SlidingWindow'' || self.requests <= 10000'
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              mode:
                description: |-
                  Enforce (default) or Shadow. A Shadow policy counts and reports, but never
                  refuses, delays, deduplicates or adds headers, unless a limit sets its own mode.
                enum:
                - Enforce
                - Shadow
                type: string
              onStoreFailure:
                description: |-
                  What happens while Redis does not answer. Local (default) divides each limit
                  among the ready pods, Allow passes every request, and Deny answers 503.
                enum:
                - Local
                - Allow
                - Deny
                type: string
              quotaHeaders:
                description: |-
                  The headers that tell clients their quota: Draft10 (default) for RateLimit and
                  RateLimit-Policy, XRateLimit for X-RateLimit-Limit, -Remaining and -Reset, or None.
                enum:
                - Draft10
                - XRateLimit
                - None
                type: string
              response:
                description: What a refusal by a limit or a lockout looks like.
                properties:
                  body:
                    description: 'Sent as it stands. Default: {"message": "Rate limit
                      exceeded"}.'
                    maxLength: 16384
                    type: string
                  contentType:
                    description: 'Default: application/json.'
                    maxLength: 256
                    type: string
                  headers:
                    description: Further headers.
                    items:
                      description: Header is one header of an answer.
                      properties:
                        name:
                          description: The header's name.
                          maxLength: 128
                          pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                          type: string
                        value:
                          description: Its value.
                          maxLength: 1024
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  status:
                    description: 'The status, from 200 to 599. Default: 429, or 409
                      for a duplicate.'
                    format: int32
                    maximum: 599
                    minimum: 200
                    type: integer
                type: object
              rules:
                description: |-
                  The limits of the most specific matching rule apply as well. Paths are compared
                  segment by segment from the left: a literal beats {param} and *, which beat **.
                  Ties go to the match that names methods, then to the one with more other
                  conditions, then to the earlier.
                items:
                  description: Rule gives some requests limits or idempotency of their
                    own.
                  properties:
                    idempotency:
                      description: |-
                        Stops duplicate requests. It is chosen among the rules that declare it, apart
                        from the limits.
                      properties:
                        caller:
                          description: |-
                            Who is calling. Callers never see each other's answers, so this must be
                            something that a client cannot forge.
                          items:
                            description: KeyPart is one part of what tells clients
                              apart.
                            properties:
                              expression:
                                description: 'For type Expression: CEL that gives
                                  a string, a number or a boolean.'
                                maxLength: 2048
                                type: string
                              ifMissing:
                                description: |-
                                  What a request without the value counts as. Shared (default) is one counter for
                                  all of them, ClientIP is its address, Skip passes over the limit, and Reject
                                  (default for an idempotency caller) answers 400.
                                enum:
                                - Shared
                                - ClientIP
                                - Skip
                                - Reject
                                type: string
                              ignoreCase:
                                description: Counts values that differ only in letter
                                  case or Unicode form as one.
                                type: boolean
                              name:
                                description: |-
                                  The name of the header, cookie, parameter, claim or field. Nested claims and
                                  JSON fields are named by a dotted path.
                                maxLength: 128
                                minLength: 1
                                type: string
                              redact:
                                description: |-
                                  Keeps the value out of Redis, status, Events and logs. Default: true for Cookie,
                                  Query, BodyField and Expression, and for headers whose name contains auth,
                                  token, key, secret, session or cookie.
                                type: boolean
                              type:
                                description: |-
                                  Where the value comes from. ClientIP is the client's address. Header, Cookie,
                                  Query, PathParam, JWTClaim and BodyField take a name. Fingerprint is the method,
                                  path, sorted query and body. Path is the normalised path, and Route the method
                                  with the matched template. Global is the same for everyone.
                                enum:
                                - ClientIP
                                - Header
                                - Cookie
                                - Query
                                - PathParam
                                - JWTClaim
                                - BodyField
                                - Fingerprint
                                - Expression
                                - Method
                                - Path
                                - Route
                                - Global
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: name is required for Header, Cookie, Query,
                                PathParam, JWTClaim and BodyField, and allowed for
                                no other type
                              rule: has(self.name) == (self.type in ['Header', 'Cookie',
                                'Query', 'PathParam', 'JWTClaim', 'BodyField'])
                            - message: expression is required for type Expression,
                                and allowed for no other
                              rule: has(self.expression) == (self.type == 'Expression')
                          maxItems: 8
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        onStoreFailure:
                          description: |-
                            While Redis does not answer, Deny (default) answers 503, and Allow passes
                            requests on unchecked.
                          enum:
                          - Deny
                          - Allow
                          type: string
                        releaseOn:
                          description: |-
                            Answers after which the request may run again, written like countStatuses.
                            Default: 401 and 429 for Header, 4xx and 5xx for Fingerprint.
                          items:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 4
                            pattern: ^!?[1-5]([0-9][0-9]|xx|XX)$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a status from 100 to 599
                              rule: type(self) != int || self >= 100 && self <= 599
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        required:
                          description: 'For Header: a request without an Idempotency-Key
                            gets 400.'
                          type: boolean
                        response:
                          description: Replaces the 409 for a duplicate, field by
                            field.
                          properties:
                            body:
                              description: 'Sent as it stands. Default: {"message":
                                "Rate limit exceeded"}.'
                              maxLength: 16384
                              type: string
                            contentType:
                              description: 'Default: application/json.'
                              maxLength: 256
                              type: string
                            headers:
                              description: Further headers.
                              items:
                                description: Header is one header of an answer.
                                properties:
                                  name:
                                    description: The header's name.
                                    maxLength: 128
                                    pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                    type: string
                                  value:
                                    description: Its value.
                                    maxLength: 1024
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: atomic
                            status:
                              description: 'The status, from 200 to 599. Default:
                                429, or 409 for a duplicate.'
                              format: int32
                              maximum: 599
                              minimum: 200
                              type: integer
                          type: object
                        source:
                          description: |-
                            What makes two requests the same. Header (default) is their Idempotency-Key, and
                            the first one's answer is replayed. Fingerprint is their method, path, query and
                            body, and a duplicate gets 409. None lifts a broader rule's idempotency.
                          enum:
                          - Header
                          - Fingerprint
                          - None
                          type: string
                        ttl:
                          description: |-
                            How long a request is remembered, from 10ms to 31d. Default: 24h for Header,
                            5m for Fingerprint.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be whole numbers with the units ms, s, m,
                              h or d, such as 10s or 1h30m
                            rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                      type: object
                      x-kubernetes-validations:
                      - message: 'caller is required: name something that a client
                          cannot forge'
                        rule: has(self.source) && self.source == 'None' || has(self.caller)
                      - message: required needs source Header
                        rule: '!has(self.required) || !self.required || !has(self.source)
                          || self.source == ''Header'''
                    limits:
                      description: |-
                        The rule's limits. An empty list lifts those of a broader rule; a rule without
                        the field leaves them in place.
                      items:
                        description: |-
                          Limit is one allowance, counted for each client. A counter belongs to the policy,
                          rule, limit, algorithm, window and key: editing requests or burst keeps what was
                          used, and editing any of those starts afresh.
                        properties:
                          algorithm:
                            description: |-
                              How requests are counted. SlidingWindow (default with per) is an exact log of at
                              most 10000 requests. SlidingWindowCounter weighs two counters. FixedWindow opens
                              with a client's first request. TokenBucket, LeakyBucket and GCRA allow a burst and
                              then a steady rate. Concurrency counts requests in flight.
                            enum:
                            - SlidingWindow
                            - SlidingWindowCounter
                            - FixedWindow
                            - TokenBucket
                            - LeakyBucket
                            - GCRA
                            - Concurrency
                            type: string
                          burst:
                            description: |-
                              For TokenBucket, LeakyBucket and GCRA: how many requests may come at once.
                              Default: requests.
                            format: int32
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                          calendar:
                            description: 'Instead of per: a fixed window that follows
                              the Day or Month in UTC.'
                            enum:
                            - Day
                            - Month
                            type: string
                          cost:
                            description: 'How much of the limit a request uses. Default:
                              1.'
                            properties:
                              expression:
                                description: |-
                                  CEL that gives a number, which is rounded up. A result below 1, or a failure to
                                  evaluate, costs 1.
                                maxLength: 2048
                                type: string
                              value:
                                description: The same cost for every request.
                                format: int32
                                maximum: 1000000000
                                minimum: 1
                                type: integer
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of value and expression
                              rule: has(self.value) != has(self.expression)
                          countStatuses:
                            description: |-
                              Counts only requests with these answers: statuses (401), classes (4xx), or
                              exceptions ("!304"). A request holds a reservation until it is answered, and
                              counts if its client leaves first.
                            items:
                              anyOf:
                              - type: integer
                              - type: string
                              maxLength: 4
                              pattern: ^!?[1-5]([0-9][0-9]|xx|XX)$
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: must be a status from 100 to 599
                                rule: type(self) != int || self >= 100 && self <=
                                  599
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          key:
                            description: 'What tells clients apart. Default: ClientIP.'
                            items:
                              description: KeyPart is one part of what tells clients
                                apart.
                              properties:
                                expression:
                                  description: 'For type Expression: CEL that gives
                                    a string, a number or a boolean.'
                                  maxLength: 2048
                                  type: string
                                ifMissing:
                                  description: |-
                                    What a request without the value counts as. Shared (default) is one counter for
                                    all of them, ClientIP is its address, Skip passes over the limit, and Reject
                                    (default for an idempotency caller) answers 400.
                                  enum:
                                  - Shared
                                  - ClientIP
                                  - Skip
                                  - Reject
                                  type: string
                                ignoreCase:
                                  description: Counts values that differ only in letter
                                    case or Unicode form as one.
                                  type: boolean
                                name:
                                  description: |-
                                    The name of the header, cookie, parameter, claim or field. Nested claims and
                                    JSON fields are named by a dotted path.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                redact:
                                  description: |-
                                    Keeps the value out of Redis, status, Events and logs. Default: true for Cookie,
                                    Query, BodyField and Expression, and for headers whose name contains auth,
                                    token, key, secret, session or cookie.
                                  type: boolean
                                type:
                                  description: |-
                                    Where the value comes from. ClientIP is the client's address. Header, Cookie,
                                    Query, PathParam, JWTClaim and BodyField take a name. Fingerprint is the method,
                                    path, sorted query and body. Path is the normalised path, and Route the method
                                    with the matched template. Global is the same for everyone.
                                  enum:
                                  - ClientIP
                                  - Header
                                  - Cookie
                                  - Query
                                  - PathParam
                                  - JWTClaim
                                  - BodyField
                                  - Fingerprint
                                  - Expression
                                  - Method
                                  - Path
                                  - Route
                                  - Global
                                  type: string
                              required:
                              - type
                              type: object
                              x-kubernetes-validations:
                              - message: name is required for Header, Cookie, Query,
                                  PathParam, JWTClaim and BodyField, and allowed for
                                  no other type
                                rule: has(self.name) == (self.type in ['Header', 'Cookie',
                                  'Query', 'PathParam', 'JWTClaim', 'BodyField'])
                              - message: expression is required for type Expression,
                                  and allowed for no other
                                rule: has(self.expression) == (self.type == 'Expression')
                            maxItems: 8
                            type: array
                            x-kubernetes-list-type: atomic
                          lockout:
                            description: Locks out a client that exceeds the limit.
                            properties:
                              duration:
                                description: How long the first lockout lasts, from
                                  10ms to 365d.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be whole numbers with the units ms,
                                    s, m, h or d, such as 10s or 1h30m
                                  rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                              forgetAfter:
                                description: 'How long after a lockout''s end the
                                  next one still doubles. Default: 24h.'
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be whole numbers with the units ms,
                                    s, m, h or d, such as 10s or 1h30m
                                  rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                              maxDuration:
                                description: Doubles each further lockout, up to this
                                  long.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be whole numbers with the units ms,
                                    s, m, h or d, such as 10s or 1h30m
                                  rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                              scope:
                                description: |-
                                  What the client is locked out of: the requests of this Limit (default), or all
                                  of the Policy's.
                                enum:
                                - Limit
                                - Policy
                                type: string
                            required:
                            - duration
                            type: object
                            x-kubernetes-validations:
                            - message: forgetAfter needs maxDuration
                              rule: '!has(self.forgetAfter) || has(self.maxDuration)'
                          match:
                            description: Narrows the limit to requests that match
                              any entry.
                            items:
                              description: Match selects requests. Every field that
                                is set must hold.
                              properties:
                                clientCIDRs:
                                  description: Networks or addresses, any of which
                                    may hold the client's address.
                                  items:
                                    maxLength: 49
                                    type: string
                                  maxItems: 256
                                  type: array
                                  x-kubernetes-list-type: atomic
                                headers:
                                  description: Headers, all of which must match.
                                  items:
                                    description: HeaderMatch selects requests by one
                                      header.
                                    properties:
                                      name:
                                        description: The header's name, in any case.
                                        maxLength: 128
                                        pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                        type: string
                                      value:
                                        description: 'Its exact value. Default: any,
                                          so the header need only be present.'
                                        maxLength: 1024
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  maxItems: 16
                                  type: array
                                  x-kubernetes-list-type: atomic
                                hosts:
                                  description: |-
                                    Host names without a port, any of which may match. A leading "*." stands for
                                    one or more labels.
                                  items:
                                    maxLength: 253
                                    type: string
                                  maxItems: 16
                                  type: array
                                  x-kubernetes-list-type: atomic
                                methods:
                                  description: Methods in capitals, any of which may
                                    match. HEAD is matched as GET.
                                  items:
                                    maxLength: 32
                                    pattern: ^[A-Z][A-Z_-]*$
                                    type: string
                                  maxItems: 16
                                  type: array
                                  x-kubernetes-list-type: atomic
                                paths:
                                  description: |-
                                    Path templates, any of which may match. A segment is a literal, {param} or *
                                    for any one segment, or a closing ** for any number, none too. Paths are
                                    compared as applications read them: percent-decoded, without letter case,
                                    ;parameters, or doubled and trailing slashes. Default: /**.
                                  items:
                                    maxLength: 512
                                    pattern: ^/
                                    type: string
                                  maxItems: 16
                                  type: array
                                  x-kubernetes-list-type: atomic
                                when:
                                  description: A CEL expression that must be true.
                                    One that fails to evaluate is false.
                                  maxLength: 2048
                                  type: string
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          maxDelay:
                            description: |-
                              For LeakyBucket: spaces requests evenly, holding each for up to this long,
                              at most 1m.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be whole numbers with the units ms, s,
                                m, h or d, such as 10s or 1h30m
                              rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                          mode:
                            description: Replaces the policy's mode.
                            enum:
                            - Enforce
                            - Shadow
                            type: string
                          name:
                            description: Identifies the limit in status, metrics and
                              quota headers.
                            maxLength: 63
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                            type: string
                          onStoreFailure:
                            description: Replaces the policy's onStoreFailure.
                            enum:
                            - Local
                            - Allow
                            - Deny
                            type: string
                          overrides:
                            description: The first that matches replaces requests
                              and burst.
                            items:
                              description: Override gives some requests another allowance
                                on the same counter.
                              properties:
                                burst:
                                  description: 'Replaces the limit''s burst. Default:
                                    this override''s requests.'
                                  format: int32
                                  maximum: 1000000000
                                  minimum: 1
                                  type: integer
                                requests:
                                  description: Replaces the limit's requests.
                                  format: int32
                                  maximum: 1000000000
                                  minimum: 0
                                  type: integer
                                unlimited:
                                  description: These requests skip the limit and its
                                    lockouts.
                                  type: boolean
                                when:
                                  description: CEL that selects the requests.
                                  maxLength: 2048
                                  type: string
                              required:
                              - when
                              type: object
                              x-kubernetes-validations:
                              - message: set either requests, with an optional burst,
                                  or unlimited
                                rule: 'has(self.unlimited) && self.unlimited ? !has(self.requests)
                                  && !has(self.burst) : has(self.requests)'
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          per:
                            description: The window, from 10ms to 31d.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be whole numbers with the units ms, s,
                                m, h or d, such as 10s or 1h30m
                              rule: self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                          requests:
                            description: How many requests a client may make. 0 refuses
                              every request.
                            format: int32
                            maximum: 1000000000
                            minimum: 0
                            type: integer
                          response:
                            description: Replaces the policy's response, field by
                              field.
                            properties:
                              body:
                                description: 'Sent as it stands. Default: {"message":
                                  "Rate limit exceeded"}.'
                                maxLength: 16384
                                type: string
                              contentType:
                                description: 'Default: application/json.'
                                maxLength: 256
                                type: string
                              headers:
                                description: Further headers.
                                items:
                                  description: Header is one header of an answer.
                                  properties:
                                    name:
                                      description: The header's name.
                                      maxLength: 128
                                      pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                      type: string
                                    value:
                                      description: Its value.
                                      maxLength: 1024
                                      type: string
                                  required:
                                  - name
                                  - value
                                  type: object
                                maxItems: 16
                                type: array
                                x-kubernetes-list-type: atomic
                              status:
                                description: 'The status, from 200 to 599. Default:
                                  429, or 409 for a duplicate.'
                                format: int32
                                maximum: 599
                                minimum: 200
                                type: integer
                            type: object
                        required:
                        - name
                        - requests
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of per and calendar, or neither
                            with algorithm Concurrency
                          rule: 'has(self.algorithm) && self.algorithm == ''Concurrency''
                            ? !has(self.per) && !has(self.calendar) : has(self.per)
                            != has(self.calendar)'
                        - message: calendar needs algorithm FixedWindow
                          rule: '!has(self.calendar) || !has(self.algorithm) || self.algorithm
                            == ''FixedWindow'''
                        - message: burst needs algorithm TokenBucket, LeakyBucket
                            or GCRA
                          rule: '!has(self.burst) || has(self.algorithm) && self.algorithm
                            in [''TokenBucket'', ''LeakyBucket'', ''GCRA'']'
                        - message: maxDelay needs algorithm LeakyBucket
                          rule: '!has(self.maxDelay) || has(self.algorithm) && self.algorithm
                            == ''LeakyBucket'''
                        - message: SlidingWindow holds at most 10000 requests; use
                            SlidingWindowCounter
                          rule: '!has(self.per) || has(self.algorithm) && self.algorithm
                            != ''SlidingWindow'' || self.requests <= 10000'
                      maxItems: 8
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    match:
                      description: 'The rule''s requests: those that match any entry.
                        Default: all.'
                      items:
                        description: Match selects requests. Every field that is set
                          must hold.
                        properties:
                          clientCIDRs:
                            description: Networks or addresses, any of which may hold
                              the client's address.
                            items:
                              maxLength: 49
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          headers:
                            description: Headers, all of which must match.
                            items:
                              description: HeaderMatch selects requests by one header.
                              properties:
                                name:
                                  description: The header's name, in any case.
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9!#$%&'*+.^_|~-]+$
                                  type: string
                                value:
                                  description: 'Its exact value. Default: any, so
                                    the header need only be present.'
                                  maxLength: 1024
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          hosts:
                            description: |-
                              Host names without a port, any of which may match. A leading "*." stands for
                              one or more labels.
                            items:
                              maxLength: 253
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          methods:
                            description: Methods in capitals, any of which may match.
                              HEAD is matched as GET.
                            items:
                              maxLength: 32
                              pattern: ^[A-Z][A-Z_-]*$
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          paths:
                            description: |-
                              Path templates, any of which may match. A segment is a literal, {param} or *
                              for any one segment, or a closing ** for any number, none too. Paths are
                              compared as applications read them: percent-decoded, without letter case,
                              ;parameters, or doubled and trailing slashes. Default: /**.
                            items:
                              maxLength: 512
                              pattern: ^/
                              type: string
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          when:
                            description: A CEL expression that must be true. One that
                              fails to evaluate is false.
                            maxLength: 2048
                            type: string
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: Identifies the rule in status and metrics. A new
                        name starts new counters.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              targetRefs:
                description: Services in the policy's namespace. They share its counters.
                items:
                  description: TargetRef names a Service.
                  properties:
                    group:
                      description: The core API group, "".
                      enum:
                      - ""
                      type: string
                    kind:
                      description: Service.
                      enum:
                      - Service
                      type: string
                    name:
                      description: The Service's name.
                      maxLength: 63
                      minLength: 1
                      type: string
                    sectionName:
                      description: 'The name of one of the Service''s ports. Default:
                        all its TCP ports.'
                      maxLength: 63
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
            required:
            - targetRefs
            type: object
          status:
            description: What the sidecars have made of the policy.
            properties:
              activeLockouts:
                description: How many lockouts are in force.
                format: int32
                type: integer
              conditions:
                description: Accepted, Ready and StoreAvailable.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lockouts:
                description: The newest 100 of them, newest first.
                items:
                  description: Lockout is one client that is locked out.
                  properties:
                    client:
                      description: The parts of the client's key, with [redacted]
                        in place of secret ones.
                      maxLength: 256
                      type: string
                    id:
                      description: Names the lockout in the limiter.dev/unlock annotation.
                        It reveals nothing of the client.
                      maxLength: 32
                      type: string
                    limit:
                      description: The limit that the client exceeded.
                      maxLength: 63
                      type: string
                    rule:
                      description: The rule, unless the limit is one of spec.limits.
                      maxLength: 63
                      type: string
                    shadow:
                      description: The limit is in Shadow mode, so the lockout binds
                        nobody.
                      type: boolean
                    since:
                      description: When it began.
                      format: date-time
                      type: string
                    strikes:
                      description: 1 for a first lockout, 2 for the next within forgetAfter,
                        and so on.
                      format: int32
                      type: integer
                    until:
                      description: When it ends.
                      format: date-time
                      type: string
                  required:
                  - id
                  - limit
                  - since
                  - until
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              proxies:
                description: How many sidecars enforce the policy.
                properties:
                  expected:
                    description: Running pods behind the targets.
                    format: int32
                    type: integer
                  programmed:
                    description: Those whose sidecar has confirmed this generation.
                    format: int32
                    type: integer
                type: object
              targets:
                description: The names in spec.targetRefs, joined by commas for kubectl
                  get.
                maxLength: 2048
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
