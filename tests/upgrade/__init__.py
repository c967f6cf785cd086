"""An upgrade from the last release, whose source comes from the history. `make test-upgrade` runs it."""
