"""The poller: it reads each named signal, once in its period."""
