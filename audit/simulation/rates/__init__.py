"""Simulates a load that is given as an amount for each step of time, at a cost that follows its changes."""
