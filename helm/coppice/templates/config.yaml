apiVersion: v1
kind: ConfigMap
{{ include "coppice.metadata" (list . "coppice") }}
data:
  config.yaml: | {{- include "coppice.config" . | nindent 4 }}
