"""What Prometheus has on record of a cluster's HPAs, ScaledObjects and Knative revisions."""
