"""Taking the place of Knative's autoscaler: its resources, its settings and its wire formats."""
