"""A workload's history, ready to be drawn."""
