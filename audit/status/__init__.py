"""What needs a look now, and how fresh the log is."""
