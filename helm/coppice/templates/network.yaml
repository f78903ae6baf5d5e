{{- range $service := list "planner" "controller" "deleter" }}
---
apiVersion: v1
kind: Service
{{ include "coppice.metadata" (list $ (print "coppice-" $service)) }}
spec:
  # Headless, so that a client sees every replica and balances its calls among them.
  clusterIP: None
  selector: {{ include "coppice.selector" $service }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "coppice.metadata" (list $ (print "coppice-" $service)) }}
spec:
  podSelector:
    matchLabels: {{ include "coppice.selector" $service }}
  # Not egress: only the cluster's owner knows where the API server and the trace collector are.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 8081}]
    {{- if ne $service "controller" }}
    - ports: [{port: 50051}]
      from:
        - podSelector:
            matchLabels: {{ include "coppice.selector" "controller" }}
    {{- end }}
{{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: coppice
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "coppice.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: coppice}
  endpoints:
    - port: metrics
{{- end }}
