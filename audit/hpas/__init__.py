"""HPAs in plain words: those that are recorded, and workloads under the policy `hpa`."""
