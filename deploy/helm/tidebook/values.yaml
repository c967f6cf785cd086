# Build it from the Dockerfile, and push it where the cluster can pull it.
image: tidebook:0.2.0

# Serve Tidebook's own PodAutoscaler resources.
plain: true
# Serve only the release's own namespace, with Roles and nothing cluster-wide.
namespaced: false

knative:
  # "class" serves revisions of the class kpa.tidebook.dev. "replace" also serves Knative's own
  # class, whenever Knative's autoscaler is scaled to zero. Install into Knative's namespace.
  mode: ""
  namespace: knative-serving
  # Addresses that may report load besides the activators' pods. An Istio sidecar calls from 127.0.0.6.
  statsFrom: []

# Keep Fission's warm pools, in place of its executor. Install into Fission's namespace.
fission:
  enabled: false
  # As your Fission release has it.
  fetcherImage: ""
  # Its `internalAuth.existingSecret`, if it has one.
  authSecret: fission-internal-auth
  # More of its executor's variables, such as {ENABLE_ISTIO: "true"}.
  env: {FETCHER_MINCPU: 10m, FETCHER_MINMEM: 16Mi}

# Record and decide beside the live scaler, with read rights only. It covers Knative too if knative.mode is set.
shadow: false

# The Prometheus and Kafka servers that a workload's signals may name. They go into a ConfigMap, and a change needs no
# restart. For example:
#   metrics: {prometheus: "http://prometheus.monitoring:9090", token-file: /etc/secrets/prometheus/token}
#   orders: {kafka: "kafka.kafka:9092"}
sources: {}
# Secrets in Tidebook's namespace that hold those sources' credentials. Each key is the file /etc/secrets/NAME/KEY.
sourceSecrets: []

# Default settings for every workload, such as {policy: knative}.
settings: {}
# Writes a second to the Kubernetes API, for each pod.
apiRate: 50
clusterDomain: cluster.local
# Whether a pod's first address is IPv6.
ipv6: false

# Kinds other than Deployments and StatefulSets that may be scaled.
# For example: [{group: argoproj.io, resource: rollouts}]
otherTargets: []

# With hosts, the book pods decide, and need database.secret. Without, a single edge pod also decides.
kafka:
  hosts: ""
  # A Secret with TIDEBOOK_KAFKA_* variables, for TLS and SASL. Its keys are also files in /etc/kafka.
  secret: ""
replicas:
  gateway: 2
  # These two count only with Kafka.
  book: 2
  edge: 2

database:
  # A Secret whose key `url` is a postgresql:// URL. Without it the log is SQLite on a volume, which must not be NFS.
  secret: ""
  # A Secret whose key `ca.crt` signed Postgres's certificate. With it, sslmode is verify-full unless the URL has one.
  caSecret: ""
  # The volume. Kubernetes refuses a change to either after the install.
  storage: 10Gi
  storageClass: ""

token:
  # A Secret with three keys: `token` opens the API and the dashboard, `read-token` only reads, and with `gateway-token`
  # the gateways report their load. Without it the chart makes one, and keeps it across upgrades. Give it wherever the
  # chart is only rendered, as by Argo CD, or each sync makes another.
  secret: ""

# How long the log keeps each: a duration, or "forever". Samples cannot be kept longer than events.
keep:
  samples: 7d
  events: 90d

monitoring:
  # A ServiceMonitor and alert rules, for the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects those two, such as {release: prometheus}.
  labels: {}
  # Serve /metrics without a token. It names the workloads of every namespace.
  openMetrics: false

# A NetworkPolicy that opens Tidebook's inner ports only to the pods that use them.
networkPolicy:
  enabled: true
  # Who may reach the gateways, and who the API and the metrics, each as a NetworkPolicy's `from`. Empty means anyone.
  callers: []
  admins: []

# The next seven are for every pod. Each can also be given under `gateway`, `edge`, `book` or `migration`, which wins.
resources:
  requests: {cpu: 200m, memory: 300Mi}
podLabels: {}
podAnnotations: {}
# Variables, such as {HTTPS_PROXY: "http://proxy:3128"}, or {NAME: {valueFrom: ...}}.
env: {}
volumeMounts: []
# More fields for the pod's spec, such as imagePullSecrets, nodeSelector, tolerations and priorityClassName.
# Its volumes, containers and initContainers are added to the chart's.
podSpec: {}
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 300}
  readiness: {periodSeconds: 2, timeoutSeconds: 2}
  liveness: {timeoutSeconds: 5, failureThreshold: 6}

# The pods that carry requests.
gateway:
  # "haproxy", or "builtin", which has no gRPC or TLS and stops with Tidebook.
  proxy: haproxy
  haproxyResources:
    requests: {cpu: 200m, memory: 100Mi}
  # A Secret of the type kubernetes.io/tls. With it, the gateways' Service also has port 443.
  tlsSecret: ""
  # A line for each request, in the output of the container `haproxy`.
  accessLog: false
  # Have the API server refuse a gateway any change to a Deployment's or StatefulSet's pods but a wake.
  admissionPolicy: true
  # For the first of the two steps of an upgrade from 0.1.0: start the gateways, and leave the traffic on the old pods.
  standby: false
  # How many pods a node's drain may take at once.
  maxUnavailable: 1
# The pods that watch and scale the workloads.
edge:
  maxUnavailable: 1
# With Kafka, the pods that decide and keep the log.
book:
  maxUnavailable: 1
# With Postgres, the job that updates its schema.
migration: {}
