# tidebook run --config examples/model-server/tidebook.yaml
# curl -N localhost:8080/v1/completions -d '{"max_tokens": 20}'
listen: 127.0.0.1:8080

workloads:
  ml/model:
    # For vLLM itself: vllm serve MODEL --port $PORT
    command: python3 server.py --port $PORT --load-seconds 4
    # It listens at once, but answers this only when its model is loaded.
    ready-path: /health
    # Each target is for one pod, and the higher count wins. Requests that wait for the first pod ask only for that one.
    signals:
      # It rises first: a pod whose cache is full begins to queue.
      cache: {series: ["vllm:kv_cache_usage_perc"], target: 0.8}
      # The cache cannot be more than full, so it is the queue that says how many pods are missing.
      queue: {series: ["vllm:num_requests_waiting"], target: 5, unit: requests}
    settings:
      max-scale: 3
      # Make this some minutes for a real model, which is slow to get back.
      window: 10s
      # A real model loads for minutes, and a long answer should not be cut off.
      queue-timeout: 10m
      drain-timeout: 10m
      initial-scale: 0
      allow-zero-initial-scale: true
