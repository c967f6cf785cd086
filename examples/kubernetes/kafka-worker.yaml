# A Kafka consumer that wakes on its lag and returns to zero, with no exporter. First name the broker in the chart's values:
#   sources: {queue: {kafka: "kafka.kafka:9092"}}
# kubectl apply -f examples/kubernetes/kafka-worker.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No `replicas` here: that field is Tidebook's.
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      # Any pod may be the one that goes. After SIGTERM, it has this long to finish and commit the job in hand.
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          # Your own image, such as Python with aiokafka and examples/kafka-worker/worker.py.
          image: worker:1.0.0
          command: [python3, worker.py]
          env:
            - {name: KAFKA_HOSTS, value: "kafka.kafka:9092"}
            - {name: KAFKA_TOPIC, value: jobs}
            - {name: KAFKA_GROUP, value: workers}
          resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 256Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: tidebook.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: worker
spec:
  target: {name: worker}
  protocol: none
  signals:
    # One pod for each 20 jobs that are not yet done, and at most one for each partition.
    backlog: {source: queue, group: workers, topics: [jobs], target: 20}
  settings: {max-scale: 20}
