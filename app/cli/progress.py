"""The progress bar of the commands that take long."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from tidebook.audit.workers import Progress


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """On stderr, and only in a terminal. It has no thread of its own, since the workers are forks."""
    console = Console(stderr=True)
    columns = (
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, advance=share, refresh=True)
