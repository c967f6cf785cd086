"""How samples get to the bus from gateways that have none."""
