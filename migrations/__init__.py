"""Alembic migrations of the log's tables."""

# Oldest first. Listed here so that opening a log need not import Alembic.
REVISIONS = ("0001", "0002", "0003")
VERSION_TABLE = "tidebook_schema"
