{{- if not .Values.token.secret }}
{{- $name := print .Release.Name "-token" }}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
data:
  {{- range list "token" "read-token" "gateway-token" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 43 | b64enc) $live }}
  {{- end }}
{{- end }}
