# Two instances of a model that spans three 8-GPU nodes. Each instance must be in one rack, and the
# set should be in one block. The node labels are the sandbox's; put your own in the binding.
apiVersion: grove.io/v1alpha1
kind: ClusterTopologyBinding
metadata:
  name: datacenter
spec:
  # Widest first.
  levels:
    - {domain: zone, key: topology.kubernetes.io/zone}
    - {domain: block, key: example.com/block}
    - {domain: rack, key: example.com/rack}
    - {domain: host, key: kubernetes.io/hostname}
---
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: packed
spec:
  replicas: 1
  template:
    topologyConstraint:
      topologyName: datacenter
      pack: {preferred: block}
    podCliqueScalingGroups:
      - name: model
        cliqueNames: [leader, worker]
        replicas: 2
        minAvailable: 1
        topologyConstraint:
          pack: {required: rack}
    cliques:
      - name: leader
        spec:
          roleName: leader
          podSpec:
            containers:
              - &engine
                name: engine
                image: registry.example.com/llm/engine:1.4
                args: [--nodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS), --rank=0]
                resources:
                  requests: {cpu: 32, memory: 256Gi}
                  limits: {nvidia.com/gpu: 8}
      - name: worker
        spec:
          roleName: worker
          replicas: 2
          podSpec:
            containers:
              - <<: *engine
                args:
                  - --rank=$(GROVE_PCSG_POD_INDEX)
                  - --leader=$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE)
