{{- define "tidebook.edgeRules" -}}
{{- $writes := not .Values.shadow }}
{{- $patch := ternary ", get, patch" "" $writes }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch{{ if $writes }}, patch{{ end }}]}
- {apiGroups: [apps], resources: [deployments{{ if or .Values.plain .Values.shadow }}, statefulsets{{ end }}], verbs: [list, watch{{ $patch }}]}
{{- range .Values.otherTargets }}
- {apiGroups: [{{ .group | quote }}], resources: [{{ .resource }}], verbs: [list, watch{{ $patch }}]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: ["{{ .resource }}.{{ .group }}"], verbs: [get]}
{{- end }}
{{- if $writes }}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [services], verbs: [list, watch{{ if .Values.plain }}, create, patch{{ end }}]}
{{- end }}
{{- if .Values.plain }}
- {apiGroups: [tidebook.dev], resources: [podautoscalers], verbs: [list, watch{{ $patch }}]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
# In these two, each metric is a resource of its own.
- {apiGroups: [custom.metrics.k8s.io, external.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
{{- if $writes }}
- {apiGroups: [tidebook.dev], resources: [podautoscalers/status], verbs: [patch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
{{- if not .Values.namespaced }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [endpoints], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- end }}
{{- if or .Values.plain .Values.shadow }}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
{{- end }}
{{- if not .Values.namespaced }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- if .Values.fission.enabled }}
- {apiGroups: [fission.io], resources: [environments], verbs: [get, list, watch]}
- {apiGroups: [fission.io], resources: [functions], verbs: [get, list, watch, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, delete]}
- {apiGroups: [""], resources: [services], verbs: [create, delete]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
{{- end }}
{{- if .Values.knative.mode }}
- {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers], verbs: [list, watch{{ $patch }}]}
- {apiGroups: [networking.internal.knative.dev], resources: [serverlessservices], verbs: [list, watch{{ if $writes }}, create, patch{{ end }}]}
{{- if $writes }}
- {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers/status], verbs: [patch]}
# Some clusters ask this of whoever makes an object that blocks its owner's deletion.
- {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers/finalizers], verbs: [update]}
{{- end }}
{{- end }}
{{- end -}}

{{ include "tidebook.grant" (list . .Release.Name (include "tidebook.edgeRules" .)) }}
{{- if .Values.knative.mode }}
{{- $name := print .Release.Namespace "-" .Release.Name (ternary "-knative" "" .Values.namespaced) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Values.knative.namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Values.knative.namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
