{{- /* With Kafka, the pods that decide and keep the log. They have no rights in the cluster. */}}
{{- define "tidebook.book" -}}
with: [server, database, bus]
spec:
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "tidebook.selector" (list . "book") | nindent 10 }}
container:
  args:
    - run
    - --admin={{ include "tidebook.anywhere" . }}:9091
    - --role=decider,relay,compactor
    - --keep-samples={{ .Values.keep.samples }}
    - --keep-events={{ .Values.keep.events }}
  ports:
    - {name: admin, containerPort: 9091}
{{- end }}

{{- if .Values.kafka.hosts }}
# A StatefulSet, so that a pod that restarts has its old name and gets its old partitions back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-book
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidebook.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas.book }}
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tidebook.selector" (list . "book") | nindent 6 }}
  template: {{- include "tidebook.pod" (list . "book" (include "tidebook.book" .)) | nindent 4 }}
---
{{ include "tidebook.disruptionBudget" (list . "book") }}
{{- end }}
