{{- /* A gateway reads what decides a route. It writes only to wake a workload, and to move a Service's traffic. */}}
{{- define "tidebook.gatewayRules" -}}
- {apiGroups: [tidebook.dev], resources: [podautoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods, services, endpoints{{ if not .Values.namespaced }}, namespaces{{ end }}], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, patch]}
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch, get, patch]}
{{- range .Values.otherTargets }}
- {apiGroups: [{{ .group | quote }}], resources: [{{ .resource }}], verbs: [list, watch, get, patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: ["{{ .resource }}.{{ .group }}"], verbs: [get]}
{{- end }}
{{- end }}

{{- if include "tidebook.hasGateways" . }}
{{- $account := print .Release.Name "-gateway" }}
{{ include "tidebook.grant" (list . $account (include "tidebook.gatewayRules" .)) }}
{{- if and .Values.gateway.admissionPolicy (not .Values.namespaced) }}
{{- $name := print .Release.Namespace "-" $account }}
---
# RBAC cannot limit a patch to some fields, and whoever may change a pod template can run anything.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [UPDATE]}
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [UPDATE]}
  matchConditions:
    - name: gateway
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - message: A gateway may only wake a workload, from 0 pods to 1.
      expression: >-
        request.resource.group != 'apps' || (
          variables.new.spec.template == variables.old.spec.template && (
            variables.new.spec.replicas == variables.old.spec.replicas ||
            [variables.old.spec.replicas, variables.new.spec.replicas] == [0, 1]))
    - message: A gateway may only change Tidebook's own EndpointSlices.
      expression: request.resource.group == 'apps' || request.name.endsWith('-tidebook')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
