"""The running service: its wiring, health and admin port."""
