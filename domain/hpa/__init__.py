"""The HorizontalPodAutoscaler: its arithmetic, and the record of one that Kubernetes runs."""
