"""HorizontalPodAutoscalers and KEDA's ScaledObjects: their manifests, and what they mean in our terms."""
