{{- /* What values.schema.json cannot say. Helm renders the files in reverse order of name, so this comes first. */}}
{{- if not (hasKey .Values "gateway") }}
{{- fail "The values lack this chart's defaults. Use --reset-then-reuse-values in place of --reuse-values." }}
{{- end }}
{{- $knative := .Values.knative.mode }}
{{- $fission := .Values.fission.enabled }}
{{- if not (or .Values.plain $knative $fission) }}{{ fail "Turn on plain or fission, or set knative.mode." }}{{ end }}
{{- if and .Values.kafka.hosts (not .Values.database.secret) }}{{ fail "kafka.hosts needs database.secret." }}{{ end }}
{{- if and .Values.database.caSecret (not .Values.database.secret) }}{{ fail "database.caSecret needs database.secret." }}{{ end }}
{{- if and .Values.shadow .Values.kafka.hosts }}{{ fail "A shadow runs without Kafka." }}{{ end }}
{{- if and .Values.shadow $fission }}{{ fail "Fission's pools cannot be shadowed." }}{{ end }}

{{- if and $knative (not .Values.shadow) }}
{{- if ne .Release.Namespace .Values.knative.namespace }}
{{- fail "Install into knative.namespace: Knative's Service `autoscaler` can select pods only there." }}
{{- end }}
{{- if .Values.namespaced }}
{{- fail "knative.mode cannot be namespaced: Knative's activators report the revisions of every namespace." }}
{{- end }}
{{- end }}
{{- if and .Values.namespaced .Values.otherTargets }}
{{- fail "otherTargets cannot be namespaced: Tidebook reads their definitions, which takes a ClusterRole." }}
{{- end }}

{{- if and (eq .Values.gateway.proxy "builtin") (or .Values.gateway.tlsSecret .Values.gateway.accessLog) }}
{{- fail "gateway.tlsSecret and gateway.accessLog need gateway.proxy=haproxy." }}
{{- end }}

{{- if include "tidebook.hasGateways" . }}
{{- $name := print .Release.Name "-gateway" }}
{{- $selected := lookup "v1" "Service" .Release.Namespace $name | dig "spec" "selector" "tidebook.dev/part" "" }}
{{- if .Values.gateway.standby }}
{{- if eq $selected "gateway" }}
{{- fail "gateway.standby would take the traffic away from the gateways, which already carry it. Set it to false." }}
{{- end }}
{{- else if eq $selected "edge" }}
{{- if not (lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "status" "availableReplicas" 0) }}
{{- fail (printf "The edge pods carry the traffic, and no gateway is ready to take it over. Upgrade with --set gateway.standby=true, wait for the Deployment %s, and upgrade again with gateway.standby=false." $name) }}
{{- end }}
{{- end }}
{{- end }}
