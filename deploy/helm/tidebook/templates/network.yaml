{{- $serving := not .Values.shadow }}
{{- $gateways := include "tidebook.hasGateways" . }}
{{- if and $serving .Values.knative.mode }}
# Where Knative's own autoscaler can still be reached, once the Service `autoscaler` leads to Tidebook.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-knative-autoscaler
  namespace: {{ .Values.knative.namespace }}
spec:
  selector: {app: autoscaler}
  ports:
    - {name: http, port: 8080}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "tidebook.labels" . | nindent 6 }}
  ingress:
    {{- if $gateways }}
    - ports: [{port: 8000}, {port: 8443}]
      {{- with .Values.networkPolicy.callers }}
      from: {{ toJson . }}
      {{- end }}
    # The gateways call each other, and the collector.
    - ports: [{port: 8001}, {port: 8002}]
      from:
        - podSelector:
            matchLabels: {{- include "tidebook.selector" (list . "gateway") | nindent 14 }}
    # The edge pods probe the gateways, and ask them which pods are busy.
    - ports: [{port: 8000}, {port: 9091}]
      from:
        - podSelector:
            matchLabels: {{- include "tidebook.selector" (list . "edge") | nindent 14 }}
    {{- end }}
    - ports: [{port: 9091}]
      {{- with .Values.networkPolicy.admins }}
      from: {{ toJson . }}
      {{- end }}
    {{- if and $serving .Values.knative.mode }}
    - ports: [{port: 8080}]
      from: [{podSelector: {matchLabels: {app: activator}}}]
    {{- end }}
    {{- if and $serving .Values.fission.enabled }}
    # Fission's own policy selects these pods too. It admits only routers, but they also pass calls to each other.
    - ports: [{port: 8888}]
      from:
        - podSelector: {matchLabels: {svc: router}}
        - podSelector:
            matchLabels: {{- include "tidebook.selector" (list . "edge") | nindent 14 }}
    {{- end }}
{{- end }}
