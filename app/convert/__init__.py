"""`tidebook convert`: HPAs and ScaledObjects become PodAutoscalers that behave the same, or are left out."""
