{{- $kafka := .Values.kafka.hosts }}
{{- $knative := .Values.knative.mode }}
{{- if and $kafka (not .Values.database.secret) }}{{ fail "kafka.hosts needs database.secret" }}{{ end }}
{{- if and $kafka .Values.shadow }}{{ fail "a shadow runs without Kafka" }}{{ end }}
{{- if not (has $knative (list "" "class" "replace")) }}{{ fail "knative.mode must be empty, class or replace" }}{{ end }}
{{- $fission := .Values.fission.enabled }}
{{- if not (or .Values.plain $knative $fission) }}{{ fail "turn on plain or fission, or set knative.mode" }}{{ end }}
{{- if and $fission .Values.shadow }}{{ fail "Fission's pools cannot be shadowed" }}{{ end }}
{{- if and $knative (not .Values.shadow) (ne .Release.Namespace .Values.knative.namespace) }}
{{- fail "install into knative.namespace: Knative's Service `autoscaler` can select pods only there" }}
{{- end }}
{{- $anywhere := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- range $part := ternary (list "book" "edge") (list "edge") (not (empty $kafka)) }}
{{- $edge := eq $part "edge" }}
{{- $book := or (not $edge) (not $kafka) }}
{{- with $ }}
---
# A StatefulSet, so that a pod that restarts has its old name and gets its old partitions back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}{{ if $kafka }}-{{ $part }}{{ end }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidebook.labels" . | nindent 4 }}
spec:
  replicas: {{ if $kafka }}{{ get .Values.replicas $part }}{{ else }}1{{ end }}
  # No such Service is needed, but before Kubernetes 1.33 the schema asks for a name.
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tidebook.labels" . | nindent 6 }}
      tidebook.dev/part: {{ $part }}
  template:
    metadata:
      labels:
        {{- include "tidebook.labels" . | nindent 8 }}
        tidebook.dev/part: {{ $part }}
        {{- if and $edge $fission }}
        # Fission's Service `executor` and its NetworkPolicies select this.
        svc: executor
        {{- end }}
    spec:
      {{- if $edge }}
      serviceAccountName: {{ .Release.Name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      # Kubernetes would set variables such as TIDEBOOK_KAFKA_PORT from Services' names.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330
      securityContext: {{- include "tidebook.podSecurity" . | nindent 8 }}
      {{- if $kafka }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tidebook.labels" . | nindent 14 }}
              tidebook.dev/part: {{ $part }}
      {{- end }}
      {{- with .Values.podSpec }}{{ toYaml . | nindent 6 }}{{ end }}
      containers:
        - name: tidebook
          image: {{ .Values.image | quote }}
          args:
            - run
            - --admin={{ $anywhere }}:9091
            {{- if $book }}
            - --keep-samples={{ .Values.keep.samples }}
            - --keep-events={{ .Values.keep.events }}
            {{- end }}
            {{- if not $edge }}
            - --role=decider,relay,compactor
            {{- else }}
            {{- if $kafka }}
            - --role=executor,watcher{{ if or .Values.plain $knative }},scraper,prober{{ end }}{{ if $fission }},pools{{ end }}{{ if .Values.plain }},gateway{{ end }}{{ if $knative }},stats{{ end }}
            {{- end }}
            - --api-rate={{ .Values.apiRate }}
            - --cluster-domain={{ .Values.clusterDomain }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- if .Values.plain }}
            - --kubernetes
            - --sources=/etc/tidebook/sources.yaml
            - --gateway-listen={{ $anywhere }}:8000
            - --gateway-service={{ .Release.Namespace }}/{{ .Release.Name }}-gateway
            {{- end }}
            {{- if $knative }}
            - --knative={{ $knative }}
            - --knative-namespace={{ .Values.knative.namespace }}
            - --stats-listen={{ $anywhere }}:8080
            - --pass-stats-to=ws://{{ .Release.Name }}-knative-autoscaler.{{ .Values.knative.namespace }}.svc:8080
            {{- end }}
            {{- if $fission }}
            - --fission
            - --executor-listen={{ $anywhere }}:8888
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            - {{ printf "--set=%s=%v" $key $value | quote }}
            {{- end }}
            {{- end }}
          env:
            # An edge pod needs the log only to show it, beside the overrides that it takes.
            {{- include "tidebook.database" . | nindent 12 }}
            - name: TIDEBOOK_TOKEN
              valueFrom: {secretKeyRef: {name: {{ .Values.token.secret | default (print .Release.Name "-token") | quote }}, key: token}}
            {{- if .Values.ipv6 }}
            - {name: TIDEBOOK_URL, value: "http://[::1]:9091"}
            {{- end }}
            - {name: TIDEBOOK_KAFKA, value: {{ $kafka | quote }}}
            {{- if and $edge $fission }}
            - {name: TIDEBOOK_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: FETCHER_IMAGE, value: {{ required "set fission.fetcherImage" .Values.fission.fetcherImage | quote }}}
            - {name: FISSION_INTERNAL_AUTH_SECRET_NAME, value: {{ .Values.fission.authSecret | quote }}}
            {{- range $name, $key := dict "FISSION_INTERNAL_AUTH_SECRET" "secret" "FISSION_INTERNAL_AUTH_SECRET_OLD" "oldSecret" }}
            - {name: {{ $name }}, valueFrom: {secretKeyRef: {name: {{ $.Values.fission.authSecret | quote }}, key: {{ $key }}, optional: true}}}
            {{- end }}
            {{- range $name, $value := .Values.fission.env }}
            - {name: {{ $name }}, value: {{ $value | quote }}}
            {{- end }}
            {{- end }}
          {{- with .Values.kafka.secret }}
          envFrom: [{secretRef: {name: {{ . | quote }}}}]
          {{- end }}
          ports:
            - {name: admin, containerPort: 9091}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          {{- if $edge }}
          # Traffic goes on arriving until every node has learnt that the pod is going.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "tidebook.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.database.secret }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if .Values.kafka.secret }}
            - {name: kafka, mountPath: /etc/kafka, readOnly: true}
            {{- end }}
            {{- if and $edge .Values.plain }}
            - {name: sources, mountPath: /etc/tidebook, readOnly: true}
            {{- range $number, $secret := .Values.sourceSecrets }}
            - {name: secret-{{ $number }}, mountPath: {{ print "/etc/secrets/" $secret | quote }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if and $edge $fission }}
            - {name: fission, mountPath: /etc/fission, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.kafka.secret }}
        - {name: kafka, secret: {secretName: {{ . | quote }}}}
        {{- end }}
        {{- if and $edge .Values.plain }}
        - {name: sources, configMap: {name: {{ .Release.Name }}-sources}}
        {{- range $number, $secret := .Values.sourceSecrets }}
        # A missing Secret silences its source's signals. It must not keep a gateway from starting.
        - {name: secret-{{ $number }}, secret: {secretName: {{ $secret | quote }}, optional: true}}
        {{- end }}
        {{- end }}
        {{- if and $edge $fission }}
        - {name: fission, configMap: {name: runtime-podspec-patch, optional: true}}
        {{- end }}
  {{- if not .Values.database.secret }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.database.storage }}}}
  {{- end }}
{{- end }}
{{- end }}
{{- if $kafka }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-edge
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tidebook.labels" . | nindent 6 }}
      tidebook.dev/part: edge
{{- end }}
