{{- /* Deleting a CRD deletes every workload, so neither an uninstall nor a failed install may. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.json" }}
{{- $crd := $.Files.Get $path | mustFromJson }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels: {{- include "coppice.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{ mustToRawJson $crd.spec }}
{{- end }}
