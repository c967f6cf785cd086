{{- /* The pods that watch and scale the workloads. Without Kafka there is one, which also decides and keeps the log. */}}
{{- define "tidebook.edge" -}}
{{- $anywhere := include "tidebook.anywhere" . }}
{{- $gateways := include "tidebook.hasGateways" . }}
{{- $knative := .Values.knative.mode }}
{{- $fission := .Values.fission.enabled -}}
with:
  - server
  # With Kafka, it needs the log only to show it, beside the overrides that it takes.
  - database
  - bus
  {{- if .Values.plain }}
  - sources
  {{- end }}
  {{- if $gateways }}
  - gatewaySecret
  {{- end }}
{{- if $fission }}
# Fission's Service `executor` and its NetworkPolicies select this.
labels: {svc: executor}
{{- end }}
spec:
  serviceAccountName: {{ .Release.Name }}
  automountServiceAccountToken: true
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "tidebook.selector" (list . "edge") | nindent 10 }}
  volumes:
    {{- range $number, $secret := .Values.sourceSecrets }}
    # A missing Secret silences its source's signals. It must not keep the pod from starting.
    - {name: secret-{{ $number }}, secret: {secretName: {{ $secret | quote }}, optional: true}}
    {{- end }}
    {{- if $fission }}
    - {name: fission, configMap: {name: runtime-podspec-patch, optional: true}}
    {{- end }}
container:
  args:
    - run
    - --admin={{ $anywhere }}:9091
    {{- if .Values.kafka.hosts }}
    - --role=executor,watcher
      {{- if or .Values.plain $knative }},scraper,prober{{ end }}
      {{- if $gateways }},collector{{ end }}
      {{- if $knative }},stats{{ end }}
      {{- if $fission }},pools{{ end }}
    {{- else }}
    - --keep-samples={{ .Values.keep.samples }}
    - --keep-events={{ .Values.keep.events }}
    {{- end }}
    {{- include "tidebook.clusterArgs" . | nindent 4 }}
    {{- if .Values.shadow }}
    - --shadow
    {{- end }}
    {{- if $gateways }}
    - --collector-listen={{ $anywhere }}:8002
    - --gateway-secret=/etc/gateway-secret/token
    {{- end }}
    {{- if $knative }}
    - --knative={{ $knative }}
    - --knative-namespace={{ .Values.knative.namespace }}
    - --stats-listen={{ $anywhere }}:8080
    - --pass-stats-to=ws://{{ .Release.Name }}-knative-autoscaler.{{ .Values.knative.namespace }}.svc:8080
    {{- range .Values.knative.statsFrom }}
    - {{ print "--stats-from=" . | quote }}
    {{- end }}
    {{- end }}
    {{- if $fission }}
    - --fission
    - --executor-listen={{ $anywhere }}:8888
    {{- end }}
  ports:
    - {name: admin, containerPort: 9091}
  # Calls go on arriving until every node has learnt that the pod is going.
  lifecycle: {preStop: {sleep: {seconds: 5}}}
  volumeMounts:
    {{- if not .Values.database.secret }}
    - {name: data, mountPath: /data}
    {{- end }}
    {{- range $number, $secret := .Values.sourceSecrets }}
    - {name: secret-{{ $number }}, mountPath: {{ print "/etc/secrets/" $secret | quote }}, readOnly: true}
    {{- end }}
    {{- if $fission }}
    - {name: fission, mountPath: /etc/fission, readOnly: true}
    {{- end }}
{{- if $fission }}
env:
  TIDEBOOK_ADVERTISE: {valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  FETCHER_IMAGE: {{ required "set fission.fetcherImage" .Values.fission.fetcherImage | quote }}
  FISSION_INTERNAL_AUTH_SECRET_NAME: {{ .Values.fission.authSecret | quote }}
  {{- range $name, $key := dict "FISSION_INTERNAL_AUTH_SECRET" "secret" "FISSION_INTERNAL_AUTH_SECRET_OLD" "oldSecret" }}
  {{ $name }}: {valueFrom: {secretKeyRef: {name: {{ $.Values.fission.authSecret | quote }}, key: {{ $key }}, optional: true}}}
  {{- end }}
  {{- range $name, $value := .Values.fission.env }}
  {{ $name | quote }}: {{ toJson $value }}
  {{- end }}
{{- end }}
{{- end -}}

# A StatefulSet, so that a pod that restarts has its old name, and gets its old partitions or its volume back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}{{ if .Values.kafka.hosts }}-edge{{ end }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidebook.labels" . | nindent 4 }}
spec:
  replicas: {{ if .Values.kafka.hosts }}{{ int .Values.replicas.edge }}{{ else }}1{{ end }}
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # No pod has a number this high, so on standby none is replaced.
    rollingUpdate: {partition: {{ ternary 1000 0 .Values.gateway.standby }}}
  selector:
    matchLabels: {{- include "tidebook.selector" (list . "edge") | nindent 6 }}
  template: {{- include "tidebook.pod" (list . "edge" (include "tidebook.edge" .)) | nindent 4 }}
  {{- if not .Values.database.secret }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.database.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ include "tidebook.text" .Values.database.storage }}}}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- include "tidebook.selector" (list . "edge") | nindent 4 }}
  ports:
    - {name: admin, port: 9091}
    {{- if include "tidebook.hasGateways" . }}
    - {name: collector, port: 8002}
    {{- end }}
---
{{ include "tidebook.disruptionBudget" (list . "edge") }}
