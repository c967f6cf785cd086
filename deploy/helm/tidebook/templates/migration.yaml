{{- /* The job that brings Postgres to this release's schema, before any other pod of the release starts. */}}
{{- define "tidebook.migration" -}}
with: [database]
spec:
  restartPolicy: Never
container:
  name: migrate
  args: [db, upgrade]
{{- end }}

{{- if .Values.database.secret }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template: {{- include "tidebook.pod" (list . "migration" (include "tidebook.migration" .)) | nindent 4 }}
{{- end }}
