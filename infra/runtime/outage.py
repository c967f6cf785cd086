"""The error for a service that is away. Roles wait for it and start again."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Unavailable(Exception):
    def __init__(self, service: str, cause: object) -> None:
        lines = str(cause).strip().splitlines()
        super().__init__(f"{service} is unavailable: {lines[0] if lines else type(cause).__name__}")
        self.service = service


async def within_running_time(seconds: int, job: Coroutine[Any, Any, T]) -> T:
    """Raises TimeoutError. A stall of this process counts as at most a second, so it is not blamed on the service."""
    task = asyncio.create_task(job)
    try:
        for _ in range(seconds):
            await asyncio.wait([task], timeout=1)
            if task.done():
                return task.result()
        raise TimeoutError
    finally:
        task.cancel()
