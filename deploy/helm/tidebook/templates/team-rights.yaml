{{- /* Kubernetes' own roles `view`, `edit` and `admin` take these rules in, and so cover Tidebook's resource. */}}
{{- if and .Values.plain (not .Values.namespaced) }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [tidebook.dev], resources: [podautoscalers], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
