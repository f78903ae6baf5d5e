image:
  repository: coppice
env:
  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://jaeger:4317"}
# One of each, so that a forwarded port always reaches the leader.
planner: {replicas: 1}
controller: {replicas: 1}
deleter: {replicas: 1}
