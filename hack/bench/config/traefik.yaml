http:
  routers:
    all:
      rule: PathPrefix(`/`)
      service: backend
      middlewares: [{{ range .Limits }}limit-{{ . }}, {{ end }}]
  middlewares:
{{- range .Limits }}
    limit-{{ . }}:
      rateLimit:
        average: {{ $.Rate }}
        burst: {{ $.Rate }}
        period: {{ $.Seconds }}s
        sourceCriterion: {requestHeaderName: X-Client}
        redis: {endpoints: ["{{ $.RedisHost }}:{{ $.RedisPort }}"], poolSize: 64}
{{- end }}
  services:
    backend:
      loadBalancer:
        servers: [{url: "{{ if .GRPC }}h2c{{ else }}http{{ end }}://{{ .Upstream }}"}]
