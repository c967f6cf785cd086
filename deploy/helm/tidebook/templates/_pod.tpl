{{- /*
The pod template of one set of pods. It takes (list $ PART POD).

POD is YAML for what is special to that set: `labels`, `spec`, and the `container` and `env` of Tidebook. It is laid over
the parts below that it lists under `with`. The values for all pods are laid over that, and then the values for PART.
*/}}
{{- define "tidebook.pod" -}}
{{- $root := index . 0 }}
{{- $part := index . 1 }}
{{- $own := index . 2 | fromYaml }}
{{- with $own.Error }}{{ fail (printf "The pod of %s cannot be rendered: %s" $part .) }}{{ end }}
{{- $layers := list }}
{{- range prepend $own.with "base" }}
{{- $layers = append $layers (include (print "tidebook.with." .) $root | fromYaml) }}
{{- end }}
{{- $layers = append $layers $own }}
{{- range list $root.Values (get $root.Values $part) }}
{{- $layers = append $layers (include "tidebook.podValues" (list . (has "server" $own.with)) | fromYaml) }}
{{- end }}

{{- /* Maps are merged. Of the lists, these are added to, and any other is replaced. */}}
{{- $pod := dict }}
{{- range $layer := $layers }}
{{- range $section, $lists := dict "spec" (list "volumes" "containers" "initContainers") "container" (list "volumeMounts") }}
{{- range $list := $lists }}
{{- $items := concat (dig $section $list list $pod) (dig $section $list list $layer | default list) }}
{{- if and $items (hasKey $layer $section) }}
{{- $_ := set (get $layer $section) $list $items }}
{{- end }}
{{- end }}
{{- end }}
{{- $pod = mergeOverwrite $pod $layer }}
{{- end }}

{{- $env := list }}
{{- range $name, $value := $pod.env }}
{{- $source := ternary $value (dict "value" (include "tidebook.text" $value)) (kindIs "map" $value) }}
{{- $env = append $env (merge (dict "name" $name) $source) }}
{{- end }}
{{- $_ := set $pod.spec "containers" (prepend ($pod.spec.containers | default list) (set $pod.container "env" $env)) }}
{{- $labels := merge (include "tidebook.selector" (list $root $part) | fromYaml) ($pod.labels | default dict) }}
{{- dict "metadata" (dict "labels" $labels "annotations" $pod.annotations) "spec" $pod.spec | toYaml }}
{{- end }}

{{- /* Values as such a layer. It takes (list VALUES HAS_PROBES). */}}
{{- define "tidebook.podValues" -}}
{{- $values := first . -}}
labels: {{ $values.podLabels | default dict | toJson }}
annotations: {{ $values.podAnnotations | default dict | toJson }}
spec: {{ $values.podSpec | default dict | toJson }}
env: {{ $values.env | default dict | toJson }}
container:
  resources: {{ $values.resources | default dict | toJson }}
  {{- with $values.volumeMounts }}
  volumeMounts: {{ toJson . }}
  {{- end }}
  {{- if last . }}
  {{- range $kind, $probe := $values.probes }}
  {{ $kind }}Probe: {{ toJson $probe }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "tidebook.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "tidebook.with.base" -}}
spec:
  automountServiceAccountToken: false
  # Kubernetes would set variables such as TIDEBOOK_KAFKA_PORT from Services' names.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  volumes: [{name: tmp, emptyDir: {}}]
container:
  name: tidebook
  image: {{ .Values.image | quote }}
  securityContext: {{- include "tidebook.containerSecurity" . | nindent 4 }}
  volumeMounts: [{name: tmp, mountPath: /tmp}]
{{- end }}

{{- /* For `tidebook run`. */}}
{{- define "tidebook.with.server" -}}
spec:
  # The default drain-timeout, and the time to take the pod out of every Service.
  terminationGracePeriodSeconds: 330
container:
  startupProbe: {httpGet: {path: /healthz, port: admin}}
  readinessProbe: {httpGet: {path: /readyz, port: admin}}
  livenessProbe: {httpGet: {path: /healthz, port: admin}}
env:
  TIDEBOOK_READ_TOKEN:
    valueFrom: {secretKeyRef: {name: {{ include "tidebook.tokenSecret" . }}, key: read-token, optional: {{ not (include "tidebook.hasGateways" .) }}}}
  TIDEBOOK_OPEN_METRICS: {{ .Values.monitoring.openMetrics | quote }}
  {{- if .Values.ipv6 }}
  TIDEBOOK_URL: http://[::1]:9091
  {{- end }}
{{- end }}

{{- define "tidebook.with.database" -}}
env:
  {{- if .Values.database.secret }}
  TIDEBOOK_DB: {valueFrom: {secretKeyRef: {name: {{ .Values.database.secret | quote }}, key: url}}}
  {{- else }}
  TIDEBOOK_DB: /data/tidebook.db
  {{- end }}
{{- with .Values.database.caSecret }}
  PGSSLROOTCERT: /etc/postgres/ca.crt
  PGSSLMODE: verify-full
spec:
  volumes: [{name: postgres-ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}]
container:
  volumeMounts: [{name: postgres-ca, mountPath: /etc/postgres, readOnly: true}]
{{- end }}
{{- end }}

{{- /* For a process that has a bus, and so serves the API. */}}
{{- define "tidebook.with.bus" -}}
env:
  TIDEBOOK_TOKEN: {valueFrom: {secretKeyRef: {name: {{ include "tidebook.tokenSecret" . }}, key: token}}}
  TIDEBOOK_KAFKA: {{ .Values.kafka.hosts | quote }}
{{- with .Values.kafka.secret }}
spec:
  volumes: [{name: kafka, secret: {secretName: {{ quote . }}}}]
container:
  envFrom: [{secretRef: {name: {{ quote . }}}}]
  volumeMounts: [{name: kafka, mountPath: /etc/kafka, readOnly: true}]
{{- end }}
{{- end }}

{{- define "tidebook.with.sources" -}}
spec:
  volumes: [{name: sources, configMap: {name: {{ .Release.Name }}-sources}}]
container:
  volumeMounts: [{name: sources, mountPath: /etc/tidebook, readOnly: true}]
{{- end }}

{{- /* For the gateways and their collector. It is a file, so that a new secret needs no restart. */}}
{{- define "tidebook.with.gatewaySecret" -}}
spec:
  volumes:
    - name: gateway-secret
      secret: {secretName: {{ include "tidebook.tokenSecret" . }}, items: [{key: gateway-token, path: token}]}
container:
  volumeMounts: [{name: gateway-secret, mountPath: /etc/gateway-secret, readOnly: true}]
{{- end }}
