# Keeps traces in memory. For development only.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jaeger
  namespace: coppice-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: jaeger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jaeger}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: jaeger
          image: jaegertracing/all-in-one:1.62.0
          env:
            - {name: COLLECTOR_OTLP_GRPC_HOST_PORT, value: ":4317"}
            - {name: MEMORY_MAX_TRACES, value: "20000"}
          readinessProbe:
            tcpSocket: {port: 4317}
---
apiVersion: v1
kind: Service
metadata:
  name: jaeger
  namespace: coppice-system
spec:
  selector: {app.kubernetes.io/name: jaeger}
  ports:
    - {name: otlp, port: 4317}
