"""HAProxy as the data path of the gateway: its configuration and scripts, its process, and the talk with it."""
