# kubectl apply -f examples/kubernetes/hello.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  # No `replicas` here: that field is Tidebook's.
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: hello
          image: python:3.13-slim
          # It stands in for your own server.
          command:
            - python3
            - -c
            - |
              import http.server, os, signal, socket, socketserver, sys

              class Handler(http.server.BaseHTTPRequestHandler):
                  timeout = 5

                  def do_GET(self):
                      body = b"hello\n"
                      self.send_response(200)
                      self.send_header("Content-Length", str(len(body)))
                      self.end_headers()
                      self.wfile.write(body)

              class Server(socketserver.ThreadingTCPServer):
                  address_family = socket.AF_INET6 if ":" in os.environ["POD_IP"] else socket.AF_INET
                  allow_reuse_address = True
                  request_queue_size = 128

              # A container's first process ignores SIGTERM unless it handles it. Leaving `with` finishes the requests.
              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              with Server((os.environ["POD_IP"], 8080), Handler) as server:
                  server.serve_forever()
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{containerPort: 8080}]
          resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {memory: 128Mi}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          # Requests may still be sent to a pod for a moment after it has been told to stop.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: tidebook.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: hello
spec:
  target: {name: hello}
  port: 8080
  settings: {target: 10, max-scale: 5, window: 15s}
