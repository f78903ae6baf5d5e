{{- /* Deleting a CRD deletes every workload, so neither an uninstall nor a failed install may. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.json" }}
{{- $crd := $.Files.Get $path | mustFromJson }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name | dig "metadata" "annotations" (dict) }}
{{- $release := get $found "meta.helm.sh/release-name" }}
{{- if and $release (ne (get $found "helm.sh/resource-policy") "keep") (ne $release $.Release.Name) }}
{{- fail (printf "the CRD %s belongs to the Helm release %s, and uninstalling that would delete it with every workload; first upgrade that release so that its CRDs have the annotation helm.sh/resource-policy: keep" $crd.metadata.name $release) }}
{{- end }}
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
