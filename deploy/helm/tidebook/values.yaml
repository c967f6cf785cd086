# Build it from the Dockerfile, and push it where the cluster can pull it.
image: tidebook:0.1.0

# Serve Tidebook's own PodAutoscaler resources.
plain: true

knative:
  # "class" serves revisions of the class kpa.tidebook.dev. "replace" also serves Knative's own
  # class, whenever Knative's autoscaler is scaled to zero. Install into Knative's namespace.
  mode: ""
  namespace: knative-serving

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

# With hosts, the roles run as two sets of pods and need a database. Without, there is one pod.
kafka:
  hosts: ""
  # A Secret with TIDEBOOK_KAFKA_* variables, for TLS and SASL. Its keys are also files in /etc/kafka.
  secret: ""
replicas:
  book: 2
  edge: 2

database:
  # A Secret whose key `url` is a postgresql:// URL. Without it the log is SQLite on a volume, which must not be NFS.
  secret: ""
  storage: 10Gi

token:
  # A Secret whose key `token` opens the API and the dashboard. Without it the chart makes one, and keeps it across
  # upgrades. Give it wherever the chart is only rendered, as by Argo CD, or each sync makes another.
  secret: ""

# How long the log keeps each: a duration, or "forever". Samples cannot be kept longer than events.
keep:
  samples: 7d
  events: 90d

resources:
  requests: {cpu: 200m, memory: 300Mi}
# More fields for every pod's spec, such as imagePullSecrets, nodeSelector, tolerations and priorityClassName.
podSpec: {}
