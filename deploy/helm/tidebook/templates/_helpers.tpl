{{- define "tidebook.labels" -}}
app.kubernetes.io/name: tidebook
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- /* The labels of one set of pods. It takes (list $ PART). */}}
{{- define "tidebook.selector" -}}
{{ include "tidebook.labels" (first .) }}
tidebook.dev/part: {{ last . }}
{{- end }}

{{- /* Not empty if the release has gateways. */}}
{{- define "tidebook.hasGateways" -}}
{{ if and .Values.plain (not .Values.shadow) }}true{{ end }}
{{- end }}

{{- define "tidebook.anywhere" -}}
{{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- end }}

{{- define "tidebook.tokenSecret" -}}
{{ .Values.token.secret | default (print .Release.Name "-token") | quote }}
{{- end }}

{{- /* A value as text. Helm reads a number as a float, and would print a million as 1e+06. */}}
{{- define "tidebook.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{- /* The arguments of each process that watches the cluster. All must see the same workloads and settings. */}}
{{- define "tidebook.clusterArgs" -}}
- --api-rate={{ include "tidebook.text" .Values.apiRate }}
- --cluster-domain={{ .Values.clusterDomain }}
{{- if .Values.namespaced }}
- --namespace={{ .Release.Namespace }}
{{- end }}
{{- if .Values.plain }}
- --kubernetes
- --sources=/etc/tidebook/sources.yaml
- --gateway-service={{ .Release.Namespace }}/{{ .Release.Name }}-gateway
- --proxy={{ .Values.gateway.proxy }}
{{- end }}
{{- range $key, $value := .Values.settings }}
- {{ printf "--set=%s=%s" $key (include "tidebook.text" $value) | quote }}
{{- end }}
{{- end }}

{{- /* Binds rules to an account, in the release's namespace or in all. It takes (list $ ACCOUNT RULES). */}}
{{- define "tidebook.grant" -}}
{{- $account := index . 1 }}
{{- $rules := index . 2 }}
{{- with first . }}
{{- $kind := ternary "Role" "ClusterRole" .Values.namespaced }}
{{- $name := print .Release.Namespace "-" $account -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if .Values.namespaced }}
  namespace: {{ .Release.Namespace }}
  {{- end }}
rules: {{- $rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if .Values.namespaced }}
  namespace: {{ .Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- end }}

{{- /* It takes (list $ PART). */}}
{{- define "tidebook.disruptionBudget" -}}
{{- $root := first . -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $root.Release.Name }}-{{ last . }}
  namespace: {{ $root.Release.Namespace }}
spec:
  maxUnavailable: {{ (get $root.Values (last .)).maxUnavailable }}
  # A broken pod must not keep its node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tidebook.selector" . | nindent 6 }}
{{- end }}
