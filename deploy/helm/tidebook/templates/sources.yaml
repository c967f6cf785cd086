{{- if .Values.plain }}
{{- /* Tidebook refuses most of these too, but by then a credential would be in the ConfigMap. */}}
{{- $remedy := "Put it in a Secret, list that in sourceSecrets, and name its file with token-file, password-file or header-files" }}
{{- $keys := list "prometheus" "kafka" "username" "tls" "sasl" "check-queries" "headers" "header-files" "token-file" "password-file" "ca-file" "cert-file" "key-file" }}
{{- range $name, $source := .Values.sources }}
{{- if not (kindIs "map" $source) }}{{ fail (printf "sources.%s must be like {prometheus: URL} or {kafka: HOST:PORT}" $name) }}{{ end }}
{{- range $key, $value := $source }}
{{- if not (has $key $keys) }}
{{- fail (printf "sources.%s.%s is not one of the keys %s. Is it a credential? %s" $name $key (join ", " $keys) $remedy) }}
{{- end }}
{{- if and (has $key (list "prometheus" "kafka")) (regexMatch "[@?]" (toString $value)) }}
{{- fail (printf "sources.%s.%s has @ or ? in it, as for a credential. %s" $name $key $remedy) }}
{{- end }}
{{- end }}
{{- range $header, $_ := $source.headers }}
{{- if regexMatch "(?i)authorization|cookie|token|secret|password|api-?key" $header }}
{{- fail (printf "sources.%s.headers.%s is a credential. %s" $name $header $remedy) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-sources
  namespace: {{ .Release.Namespace }}
data:
  sources.yaml: {{ dict "sources" .Values.sources | toYaml | quote }}
{{- end }}
