# A service that scales on its CPU, with more pods in office hours. The cluster needs metrics-server.
# kubectl apply -f examples/kubernetes/cpu-service.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
spec:
  # No `replicas` here: that field is Tidebook's.
  selector: {matchLabels: {app: site}}
  template:
    metadata: {labels: {app: site}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: site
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
                      body = b"%d\n" % sum(range(1_000_000))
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
          # The target below is a share of this request.
          resources: {requests: {cpu: 200m, memory: 64Mi}, limits: {memory: 128Mi}}
          # CPU that a pod uses before it is ready is not counted as load.
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          # Requests may still be sent to a pod for a moment after it has been told to stop.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: site
spec:
  selector: {app: site}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: tidebook.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: site
spec:
  # With no `port`, Tidebook writes only the count, as an HPA does. The Service stays yours, and no request passes a gateway.
  target: {name: site}
  signals:
    cpu: {resource: cpu, target: 70%}
  schedules:
    - {replicas: 2, days: Mon-Fri, hours: "08:00-18:00", zone: Europe/Berlin}
  # CPU cannot wake a workload, so one pod always stays.
  settings: {min-scale: 1, max-scale: 10, scale-down-delay: 5m}
