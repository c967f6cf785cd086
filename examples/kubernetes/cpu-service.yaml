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
      containers:
        - name: site
          image: python:3.13-slim
          command: [python3, -m, http.server, --bind, $(POD_IP), "8080"]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{containerPort: 8080}]
          # The target below is a share of this request.
          resources: {requests: {cpu: 200m, memory: 64Mi}}
          # CPU that a pod uses before it is ready is not counted as load.
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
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
