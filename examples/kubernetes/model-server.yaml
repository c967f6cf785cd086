# vLLM, scaled on its queue and its KV cache. Requests that come while it is at zero wait, and start one pod.
# kubectl apply -f examples/kubernetes/model-server.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  # No `replicas` here: that field is Tidebook's.
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      automountServiceAccountToken: false
      # A long answer should not be cut off.
      terminationGracePeriodSeconds: 600
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          command: [vllm, serve, Qwen/Qwen2.5-1.5B-Instruct, --port, "8000"]
          ports: [{name: http, containerPort: 8000}]
          resources: {limits: {nvidia.com/gpu: 1}}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: tidebook.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: chat
spec:
  target: {name: chat}
  # Tidebook makes the Service `chat`, on port 80.
  port: 8000
  signals:
    queue: {series: ["vllm:num_requests_waiting"], target: 4, unit: requests}
    cache: {series: ["vllm:kv_cache_usage_perc"], target: 0.8}
  settings:
    max-scale: 4
    # A model loads for minutes, so its callers wait long, and an idle pod is kept for a while.
    queue-timeout: 10m
    progress-deadline: 20m
    scale-down-delay: 15m
