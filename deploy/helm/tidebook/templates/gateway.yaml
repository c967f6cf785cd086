{{- /* The pods that carry requests. They need only the Kubernetes API, and report their load to the edge pods. */}}
{{- define "tidebook.gateway" -}}
{{- $anywhere := include "tidebook.anywhere" . }}
{{- $haproxy := eq .Values.gateway.proxy "haproxy" }}
{{- $tls := .Values.gateway.tlsSecret -}}
with: [server, sources, gatewaySecret]
spec:
  serviceAccountName: {{ .Release.Name }}-gateway
  topologySpreadConstraints:
    {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
    - topologyKey: {{ $key }}
      maxSkew: 1
      whenUnsatisfiable: {{ $otherwise }}
      # A node that is lost, cordoned or reserved does not count, so one usable node is enough.
      nodeTaintsPolicy: Honor
      # Nor do the pods that a rollout is replacing.
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels: {{- include "tidebook.selector" (list $ "gateway") | nindent 10 }}
    {{- end }}
  {{- if $haproxy }}
  initContainers:
    # As a sidecar, it serves while Tidebook's container restarts, and is stopped only after that has drained it.
    - name: haproxy
      image: {{ .Values.image | quote }}
      restartPolicy: Always
      command:
        - sh
        - -c
        - |
          trap exit TERM
          until [ -f /run/haproxy/haproxy.cfg ]; do sleep 0.1; done
          haproxy -W -db -dMglobal -S /run/haproxy/master.sock,mode,600 -f /run/haproxy/haproxy.cfg &
          # HAProxy loses a signal that comes during a reload, and the pod would then linger for its whole grace period.
          trap 'while kill $! 2>/dev/null; do sleep 0.2; done; exit 0' TERM
          wait $!
      # It has no probes: HAProxy ends itself if it hangs, and Tidebook is ready only while HAProxy answers.
      resources: {{ toJson .Values.gateway.haproxyResources }}
      securityContext: {{- include "tidebook.containerSecurity" . | nindent 8 }}
      volumeMounts: [{name: haproxy, mountPath: /run/haproxy}]
  {{- end }}
  volumes:
    # What Kubernetes would mount into every container. HAProxy, which reads strangers' bytes, does not get it.
    - name: account
      projected:
        sources:
          - serviceAccountToken: {path: token}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
    {{- if $haproxy }}
    # In memory, as it may hold a private key.
    - {name: haproxy, emptyDir: {medium: Memory}}
    {{- end }}
    {{- if $tls }}
    - {name: tls, secret: {secretName: {{ quote $tls }}}}
    {{- end }}
container:
  args:
    - run
    - --admin={{ $anywhere }}:9091
    - --gateway-listen={{ $anywhere }}:8000
    - --peer-listen={{ $anywhere }}:8001
    - --report-to={{ .Release.Name }}.{{ .Release.Namespace }}.svc:8002
    - --gateway-secret=/etc/gateway-secret/token
    {{- include "tidebook.clusterArgs" . | nindent 4 }}
    {{- if $haproxy }}
    - --haproxy-folder=/run/haproxy
    {{- end }}
    {{- if $tls }}
    - --tls-listen={{ $anywhere }}:8443
    - --tls-certificate=/etc/tls/tls.crt
    - --tls-key=/etc/tls/tls.key
    {{- end }}
    {{- if .Values.gateway.accessLog }}
    - --access-log
    {{- end }}
  ports:
    - {name: http, containerPort: 8000}
    - {name: peer, containerPort: 8001}
    - {name: admin, containerPort: 9091}
    {{- if $tls }}
    - {name: https, containerPort: 8443}
    {{- end }}
  # Traffic goes on arriving until every node has learnt that the pod is going.
  lifecycle: {preStop: {sleep: {seconds: 5}}}
  volumeMounts:
    - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    {{- if $haproxy }}
    - {name: haproxy, mountPath: /run/haproxy}
    {{- end }}
    {{- if $tls }}
    - {name: tls, mountPath: /etc/tls, readOnly: true}
    {{- end }}
env:
  TIDEBOOK_INSTANCE: {valueFrom: {fieldRef: {fieldPath: metadata.name}}}
{{- end }}

{{- if include "tidebook.hasGateways" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidebook.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas.gateway }}
  # A gateway is stopped only once the one that replaces it has been ready for a while.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "tidebook.selector" (list . "gateway") | nindent 6 }}
  template: {{- include "tidebook.pod" (list . "gateway" (include "tidebook.gateway" .)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-gateway
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- include "tidebook.selector" (list . (ternary "edge" "gateway" .Values.gateway.standby)) | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8000}
    {{- if .Values.gateway.tlsSecret }}
    - {name: https, port: 443, targetPort: 8443}
    {{- end }}
    - {name: peer, port: 8001}
    - {name: admin, port: 9091}
---
{{ include "tidebook.disruptionBudget" (list . "gateway") }}
{{- end }}
