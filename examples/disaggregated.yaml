# Disaggregated inference on 8-GPU nodes. An instance of the model spans two nodes, a leader and a
# worker; prefill and decode instances scale apart, behind two routers.
#
# The base gang holds the routers and one instance of each stage, which is the least that can serve.
# The second decode instance is a gang of its own. Add more with
#   kubectl scale pcsg llm-0-decode --replicas 3
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: llm
spec:
  replicas: 1
  template:
    # How long a minimum may stay breached before the pods are rebuilt.
    terminationDelay: 15m
    podCliqueScalingGroups:
      - name: prefill
        cliqueNames: [pleader, pworker]
        replicas: 1
        minAvailable: 1
      - name: decode
        cliqueNames: [dleader, dworker]
        replicas: 2
        minAvailable: 1
        rollingUpdate:
          progressDeadline: 30m
    cliques:
      - name: router
        spec:
          roleName: router
          replicas: 2
          minAvailable: 1
          podSpec:
            containers:
              - name: router
                image: registry.example.com/llm/router:1.4
                args: [--discover, $(GROVE_HEADLESS_SERVICE)]
                ports:
                  - {name: http, containerPort: 8000}
                readinessProbe: &probe
                  httpGet: {path: /health, port: 8000}
                resources:
                  requests: {cpu: 2, memory: 4Gi}
      - name: pleader
        spec:
          roleName: prefill-leader
          podSpec:
            containers:
              - &engine
                name: engine
                image: registry.example.com/llm/engine:1.4
                args: [--stage=prefill, --nodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS), --rank=0]
                readinessProbe: *probe
                resources:
                  requests: {cpu: 32, memory: 256Gi}
                  limits: {nvidia.com/gpu: 8}
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
            volumes: &shared-memory
              - name: shm
                emptyDir: {medium: Memory, sizeLimit: 32Gi}
      - name: pworker
        spec:
          roleName: prefill-worker
          podSpec:
            containers:
              - <<: *engine
                args:
                  - --stage=prefill
                  - --rank=$(GROVE_PCSG_POD_INDEX)
                  - --leader=$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-pleader-0.$(GROVE_HEADLESS_SERVICE)
            volumes: *shared-memory
      - name: dleader
        spec:
          roleName: decode-leader
          podSpec:
            containers:
              - <<: *engine
                args: [--stage=decode, --nodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS), --rank=0]
            volumes: *shared-memory
      - name: dworker
        spec:
          roleName: decode-worker
          podSpec:
            containers:
              - <<: *engine
                args:
                  - --stage=decode
                  - --rank=$(GROVE_PCSG_POD_INDEX)
                  - --leader=$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-dleader-0.$(GROVE_HEADLESS_SERVICE)
            volumes: *shared-memory
