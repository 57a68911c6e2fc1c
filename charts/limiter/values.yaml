# One image holds the manager and the sidecar. None is published: build it with
# `make image`, push it, and name it here.
image:
  repository: limiter
  # Default: the chart's appVersion.
  tag: ""
  # Replaces the tag, as in sha256:0123...
  digest: ""
  pullPolicy: IfNotPresent

# For the chart's own pods. Sidecars use sidecar.imagePullSecrets.
imagePullSecrets: []

# The name of the manager's objects. Running sidecars find the manager by it, so keep
# it, and the namespace, through a reinstall. Default: from the release's name.
fullnameOverride: ""

# Added to every object.
commonLabels: {}

crd:
  # The CRD stays when the release is uninstalled, and with it all policies.
  install: true

# The defaults for every policy's spec.clientIP.
clientIP:
  # Networks of the ingress or load balancer in front of your pods. Without them, all
  # clients behind an ingress count as one.
  trustedProxies: []
  # Where those proxies name the client. Default: X-Forwarded-For.
  header: ""
  ipv4Prefix: 32
  ipv6Prefix: 64

# These values, down to `sidecar`, are the manager's.
replicas: 2
logLevel: info
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 512Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
podDisruptionBudget:
  # It applies with more than one replica.
  enabled: true
  maxUnavailable: 1

# A change here reaches a pod when it is next created.
sidecar:
  # Auto is NamedPort where PodSecurity is baseline or restricted, and Redirect elsewhere.
  intercept: Auto
  # Secrets of these names must exist in each application's namespace.
  imagePullSecrets: []
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  # info logs a sample of the refusals; warn does not.
  logLevel: info
  maxConnections: 16384
  # The largest request body that is read for a key or for idempotency.
  maxBody: 1Mi
  # The largest answer that is kept for duplicates.
  maxAnswer: 1Mi
  # All bodies that are in one sidecar's memory at once.
  bodyMemory: 64Mi
  # All answers that one policy keeps in Redis.
  keptAnswers: 64Mi

redis:
  # Your own Redis 7 or later, or Valkey, as pods in any namespace reach it:
  #   redis://HOST:6379/0
  #   redis+sentinel://HOST:26379,HOST:26379/MASTER
  #   redis+cluster://HOST:6379,HOST:6379
  # with rediss for TLS. Without url or existingSecret, the chart runs a Redis.
  url: ""
  # A Secret in the release's namespace with any of the keys url, username, password,
  # sentinel-username, sentinel-password, ca.crt, tls.crt and tls.key. Changes to it
  # reach running sidecars.
  existingSecret: ""
  # Namespace gives each namespace's sidecars a Redis user that reaches only its own
  # keys; the manager's user must be allowed ACL SETUSER. Shared hands all sidecars the
  # manager's credential, for managed services that do not allow that.
  isolation: Namespace
  # The longest that a call to Redis may take before onStoreFailure applies.
  timeout: 500ms

  # The rest is for the bundled Redis.
  image:
    repository: redis
    tag: 8.2-alpine
    digest: ""
    pullPolicy: IfNotPresent
  # Keep it at about half of the memory limit, since rewriting the append-only file forks.
  maxmemory: 256mb
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 640Mi}
  persistence:
    # Without a claim, data survives a restart of the container, but not of the pod.
    enabled: false
    size: 2Gi
    storageClass: ""
    existingClaim: ""
  networkPolicy:
    # Admits only the managers and pods with a sidecar.
    enabled: true
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    fsGroup: 999
    seccompProfile: {type: RuntimeDefault}

rbac:
  # Lets the built-in view, edit and admin roles read and write policies.
  aggregate: true

# The first two need the Prometheus Operator.
monitoring:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    # A ConfigMap for Grafana's dashboard sidecar.
    enabled: false
    labels: {grafana_dashboard: "1"}
