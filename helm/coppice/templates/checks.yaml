{{- if and .Values.tls.certManager .Values.tls.secrets }}
{{- fail "set tls.certManager or tls.secrets, not both" }}
{{- end }}

{{- /* Helm would refuse this too, but not under --take-ownership. Two releases would elect two leaders. */}}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "coppice-controller" }}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $role }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $role }}
{{- if and $name (or (ne $name .Release.Name) (ne $namespace .Release.Namespace)) }}
{{- fail (printf "Coppice is already installed as release %s in namespace %s; a cluster can have only one" $name $namespace) }}
{{- end }}
