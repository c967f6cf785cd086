# With Kafka at 127.0.0.1:9092. For another address, change both places below, and set KAFKA_HOSTS for produce.py.
# python3 examples/kafka-worker/produce.py 0
# tidebook run --config examples/kafka-worker/tidebook.yaml
# python3 examples/kafka-worker/produce.py 200
sources:
  queue: {kafka: "127.0.0.1:9092"}

workloads:
  shop/worker:
    command: python3 worker.py
    env: {KAFKA_HOSTS: "127.0.0.1:9092", KAFKA_TOPIC: jobs, KAFKA_GROUP: workers}
    # It has no port, and is ready once it runs.
    protocol: none
    signals:
      # One pod for each 20 jobs that are not yet done, and at most one for each partition.
      backlog: {source: queue, group: workers, topics: [jobs], target: 20}
    settings:
      # Short, so that you soon see it return to zero. Each change of the count makes the group rebalance.
      window: 15s
      # After SIGTERM, a pod has this long to finish the job in hand.
      drain-timeout: 60s
      initial-scale: 0
      allow-zero-initial-scale: true
