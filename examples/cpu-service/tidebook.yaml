# tidebook run --config examples/cpu-service/tidebook.yaml
# while curl -s localhost:8080; do :; done
# tidebook explain demo/hasher
listen: 127.0.0.1:8080

workloads:
  demo/hasher:
    command: python3 server.py $PORT
    signals:
      # What one pod should use, with all of its processes: 500m is half a core.
      cpu: {resource: cpu, target: 500m}
    settings:
      # Requests wake it and keep one pod, so it needs no min-scale. CPU decides on any more.
      max-scale: 4
      window: 30s
