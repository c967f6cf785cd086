"""What pods cost."""
