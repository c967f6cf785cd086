{{- if .Values.monitoring.enabled }}
{{- $name := print .Release.Name "-metrics" }}
{{- $job := print .Release.Namespace "/" .Release.Name }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tidebook.labels" . | nindent 4 }}
    tidebook.dev/part: metrics
spec:
  clusterIP: None
  # A pod that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector: {{- include "tidebook.labels" . | nindent 4 }}
  ports:
    - {name: admin, port: 9091, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "tidebook.labels" . | nindent 6 }}
      tidebook.dev/part: metrics
  endpoints:
    - port: admin
      interval: 30s
      {{- if not .Values.monitoring.openMetrics }}
      authorization:
        credentials: {name: {{ .Values.token.secret | default (print .Release.Name "-token") | quote }}, key: read-token}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job | quote }}}
---
{{- $groups := (.Files.Get "alerts.yaml" | replace "job=\"tidebook\"" (printf "job=%q" $job) | fromYaml).groups }}
{{- $own := list }}
{{- range (first $groups).rules }}
{{- if or (ne .alert "TidebookNoGateway") (include "tidebook.hasGateways" $) }}
{{- $own = append $own . }}
{{- end }}
{{- end }}
{{- $_ := set (first $groups) "rules" $own }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- /* A shadow's counts are not carried out, so only its own health is watched. */}}
  groups: {{- ternary (slice $groups 0 1) $groups .Values.shadow | toYaml | nindent 4 }}
{{- end }}
