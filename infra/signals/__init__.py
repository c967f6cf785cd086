"""The sources that signals are read from: Prometheus, Kafka and the pods' own pages."""
