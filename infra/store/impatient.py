"""A Postgres connection that gives up. A frozen server's kernel still answers, so TCP alone would wait for ever."""

import time
from collections.abc import Callable, Generator
from typing import Any

import psycopg


class _Impatient(psycopg.Connection[Any]):
    patience_s: Callable[[], float]

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._in_time(gen), *arguments, **options)

    def _in_time(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg wakes the steps of an exchange several times a second, whether or not the server has answered."""
        began = time.monotonic()
        try:
            wanted = next(steps)
            while (ready := (yield wanted)) or time.monotonic() - began < self.patience_s():
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value
        self.close()
        raise psycopg.OperationalError(f"it has not answered for {self.patience_s():g} s")


def connect_within(
    patience_s: Callable[[], float], _dialect: object, _record: object, arguments: Any, options: Any
) -> psycopg.Connection[Any]:
    """For SQLAlchemy's `do_connect`."""
    connection = _Impatient.connect(*arguments, **options)
    connection.patience_s = patience_s
    return connection
