"""What every role needs of its process: a clock, locks, retries, plug-ins and metrics."""
