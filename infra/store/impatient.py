"""A Postgres connection that gives up on a server which does not answer.

A frozen server's kernel still acknowledges packets, so no TCP timeout fires, and psycopg has no timeout of its own.
So a thread watches each connection, and shuts its socket down once a call has waited too long.
"""

import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg

_TICK_S = 0.25
# While no call is waiting, the thread looks only this often.
_IDLE_S = 1


class _Watchdog:
    def __init__(self, fileno: int, patience_s: Callable[[], float]) -> None:
        # libpq may close its own descriptor at any time, and the number could then belong to another socket.
        self._socket = socket.socket(fileno=os.dup(fileno))
        self._patience_s = patience_s
        self._waiting = False
        # Ticks are counted instead of reading a clock, so that a pause of this process is not blamed on the server.
        self._ticks_waited = 0
        self._gave_up = False
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="postgres-watchdog", daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.note_progress()
        self._waiting = True
        try:
            yield
        except psycopg.OperationalError:
            if self._gave_up:
                raise psycopg.OperationalError(f"it has not answered for {self._patience_s():g} s") from None
            raise
        finally:
            self._waiting = False

    def note_progress(self) -> None:
        self._ticks_waited = 0

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        with self._socket:
            while not self._stopped.wait(_TICK_S if self._waiting else _IDLE_S):
                if not self._waiting:
                    continue
                self._ticks_waited += 1
                if self._ticks_waited * _TICK_S > self._patience_s():
                    self._gave_up = True
                    with suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RDWR)
                    return


class _Connection(psycopg.Connection[Any]):
    watchdog: _Watchdog

    def commit(self) -> None:
        with self.watchdog.watching():
            super().commit()

    def rollback(self) -> None:
        with self.watchdog.watching():
            super().rollback()

    def close(self) -> None:
        super().close()
        self.watchdog.stop()


class _Cursor(psycopg.Cursor[Any]):
    connection: _Connection

    def execute(self, *arguments: Any, **options: Any) -> Self:
        with self.connection.watchdog.watching():
            return super().execute(*arguments, **options)

    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        watchdog = self.connection.watchdog

        def rows() -> Iterator[Any]:
            # A long batch is no outage as long as the server goes on taking its rows.
            for row in params_seq:
                watchdog.note_progress()
                yield row

        with watchdog.watching():
            super().executemany(query, rows(), **options)


def connect_within(
    patience_s: Callable[[], float], _dialect: object, _record: object, arguments: Any, options: Any
) -> psycopg.Connection[Any]:
    """Makes a watched connection. It listens to SQLAlchemy's `do_connect`."""
    connection = _Connection.connect(*arguments, **options, cursor_factory=_Cursor)
    connection.watchdog = _Watchdog(connection.fileno(), patience_s)
    # A pool that has been disposed of drops the connections that come back to it without closing them.
    weakref.finalize(connection, connection.watchdog.stop)
    return connection
