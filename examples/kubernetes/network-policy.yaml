# Only pods with the label `role: frontend`, in its own namespace, may call the workload of hello.yaml.
# kubectl apply -f examples/kubernetes/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hello
spec:
  podSelector: {matchLabels: {app: hello}}
  ingress:
    - ports: [{port: 8080}]
      from:
        # The callers, as if there were no gateway.
        - podSelector: {matchLabels: {role: frontend}}
        # Tidebook's own pods forward requests, read load and check health. This admits nobody who calls through them.
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tidebook}}
          podSelector: {matchLabels: {app.kubernetes.io/name: tidebook}}
