# Kafka, Postgres and Tidebook scaling the first example: docker compose --file deploy/compose.yaml up
name: tidebook

x-tidebook: &tidebook
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    TIDEBOOK_DB: postgresql://tidebook:tidebook@postgres/tidebook
    TIDEBOOK_KAFKA: kafka:9092

services:
  postgres:
    image: postgres:18
    environment: {POSTGRES_USER: tidebook, POSTGRES_PASSWORD: tidebook}
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=tidebook], interval: 2s, retries: 30}
    volumes: [postgres:/var/lib/postgresql]
  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
  migrate:
    <<: *tidebook
    command: [db, upgrade]
    depends_on: {postgres: {condition: service_healthy}}
  book:
    <<: *tidebook
    command: [run, "--role=decider,relay,compactor"]
    depends_on: {migrate: {condition: service_completed_successfully}}
  edge:
    <<: *tidebook
    command: [run, "--role=gateway,watcher,scraper,prober,executor", --config=/etc/tidebook.yaml]
    ports: ["127.0.0.1:8080:8080"]
    volumes: [../examples:/examples:ro]
    configs: [{source: workloads, target: /etc/tidebook.yaml}]

configs:
  workloads:
    content: |
      listen: 0.0.0.0:8080
      state-directory: /data/pods
      workloads:
        hello:
          command: python3 /examples/hello.py $$PORT
          settings: {target: 10, max-scale: 5, window: 15s}

volumes:
  postgres:
