# Fifteen pods in three gangs. The base gang holds pca, pcd and the first two replicas of the
# group sga. Each further replica of sga is a gang of its own, which waits for the base gang.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: simple1
  labels:
    app: simple1
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      - name: sga
        cliqueNames: [pcb, pcc]
        replicas: 4
        minAvailable: 2
        scaleConfig:
          maxReplicas: 6
          metrics: &busy
            - type: Resource
              resource:
                name: cpu
                target:
                  type: Utilization
                  averageUtilization: 80
    cliques:
      - name: pca
        spec:
          roleName: rolea
          replicas: 2
          autoScalingConfig:
            maxReplicas: 5
            metrics: *busy
          podSpec:
            containers:
              - name: pca
                image: nginx:latest
                resources:
                  requests:
                    cpu: 10m
      - name: pcb
        spec:
          roleName: roleb
          replicas: 2
          podSpec:
            containers:
              - name: pcb
                image: nginx:latest
                resources:
                  requests:
                    cpu: 10m
      - name: pcc
        spec:
          roleName: rolec
          replicas: 1
          podSpec:
            containers:
              - name: pcc
                image: nginx:latest
                resources:
                  requests:
                    cpu: 10m
      - name: pcd
        spec:
          roleName: roled
          replicas: 1
          podSpec:
            containers:
              - name: pcd
                image: nginx:latest
                resources:
                  requests:
                    cpu: 10m
