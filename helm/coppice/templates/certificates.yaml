{{- $services := list "planner" "controller" "deleter" }}
{{- if .Values.tls.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "coppice.metadata" (list . "coppice-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "coppice.metadata" (list . "coppice-ca") }}
spec:
  isCA: true
  commonName: coppice-ca
  secretName: coppice-ca
  duration: 87600h
  # With one key throughout, certificates from before and after a renewal trust each other.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: coppice-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "coppice.metadata" (list . "coppice-ca") }}
spec:
  ca: {secretName: coppice-ca}
{{- range $service := $services }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "coppice.metadata" (list $ (print "coppice-" $service)) }}
spec:
  commonName: coppice-{{ $service }}
  dnsNames: [coppice-{{ $service }}]
  secretName: {{ include "coppice.tlsSecret" (list $ $service) }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {name: coppice-ca}
{{- end }}

{{- else if not .Values.tls.secrets }}
{{- /* The CA's key is thrown away, so the three are kept together or made anew together. */}}
{{- $data := dict }}
{{- $authorities := list }}
{{- range $service := $services }}
{{- $secret := lookup "v1" "Secret" $.Release.Namespace (include "coppice.tlsSecret" (list $ $service)) }}
{{- $_ := set $data $service (dig "data" (dict) $secret) }}
{{- $authorities = append $authorities (dig "data" "ca.crt" "" $secret) }}
{{- end }}
{{- if or (has "" $authorities) (gt (len (uniq $authorities)) 1) }}
{{- $ca := genCA "coppice-ca" 3650 }}
{{- range $service := $services }}
{{- $name := print "coppice-" $service }}
{{- $pair := genSignedCert $name nil (list $name) 3650 $ca }}
{{- $_ := set $data $service (dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key)) }}
{{- end }}
{{- end }}
{{- range $service := $services }}
---
apiVersion: v1
kind: Secret
{{ include "coppice.metadata" (list $ (include "coppice.tlsSecret" (list $ $service))) }}
type: kubernetes.io/tls
data: {{- get $data $service | toYaml | nindent 2 }}
{{- end }}
{{- end }}
