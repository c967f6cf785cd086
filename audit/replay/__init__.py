"""Deciding again from the recorded inputs."""
