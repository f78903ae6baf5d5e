# A launcher that connects to its workers as soon as it starts, and a gateway that should not take
# requests before the model can. All pods are scheduled together; their containers start in order:
#
#   cache -> worker -> launcher -> gateway
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: ordered
spec:
  replicas: 1
  template:
    cliqueStartupType: CliqueStartupTypeExplicit
    cliques:
      - name: cache
        spec:
          roleName: weight-cache
          podSpec:
            containers:
              - name: cache
                image: registry.example.com/llm/weight-cache:2.0
                readinessProbe:
                  httpGet: {path: /warm, port: 9000}
                resources:
                  requests: {cpu: 4, memory: 64Gi}
      - name: worker
        spec:
          roleName: worker
          replicas: 2
          startsAfter: [cache]
          podSpec:
            containers:
              - name: worker
                image: registry.example.com/llm/engine:1.4
                args:
                  - --listen=:7000
                  - --weights=http://$(GROVE_PCS_NAME)-$(GROVE_PCS_INDEX)-cache-0.$(GROVE_HEADLESS_SERVICE):9000
                readinessProbe:
                  tcpSocket: {port: 7000}
                resources:
                  requests: {cpu: 16, memory: 128Gi}
                  limits: {nvidia.com/gpu: 4}
      - name: launcher
        spec:
          roleName: launcher
          startsAfter: [worker]
          podSpec:
            containers:
              - name: launcher
                image: registry.example.com/llm/engine:1.4
                args: [--launch, --workers=2, --domain=$(GROVE_HEADLESS_SERVICE)]
                readinessProbe:
                  httpGet: {path: /health, port: 8000}
                resources:
                  requests: {cpu: 2, memory: 8Gi}
      - name: gateway
        spec:
          roleName: gateway
          replicas: 2
          minAvailable: 1
          startsAfter: [launcher]
          podSpec:
            containers:
              - name: gateway
                image: registry.example.com/llm/router:1.4
                ports:
                  - {name: http, containerPort: 8000}
                resources:
                  requests: {cpu: 500m, memory: 1Gi}
