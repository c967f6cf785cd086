"""The poller: it reads the named signals, each at its own period."""
