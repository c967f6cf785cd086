"""The log as one caller may see it."""

from sqlalchemy import Connection

from tidebook.app.web.visible import Visible, area_of
from tidebook.domain.errors import BadInput
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Notice, Status


class Unreviewed(Exception):
    """The log has an area for which the caller's rights are not known yet. `areas` are all that it has."""

    def __init__(self, areas: set[str]) -> None:
        self.areas = areas


class ScopedReader(Reader):
    """Every answer starts from status rows, so a workload whose row is hidden is in none, and in no hint."""

    def __init__(self, connection: Connection, visible: Visible) -> None:
        super().__init__(connection)
        self._visible = visible

    def shows(self, name: str) -> bool:
        reviewed = self._visible.reviewed
        if reviewed is not None and area_of(name) not in reviewed:
            raise Unreviewed({area_of(name), *(area_of(status.workload) for status in super().statuses())})
        return self._visible.shows(name)

    def statuses(self, partition: int | None = None) -> list[Status]:
        return [status for status in super().statuses(partition) if self.shows(status.workload)]

    def status(self, workload: str) -> Status:
        try:
            status = super().status(workload)
        except BadInput:
            # Its message suggests a name from the whole log.
            status = None
        if status is None or not self.shows(status.workload):
            raise BadInput(f"The log has no workload {workload!r}.")
        return status

    def notices(self, limit: int) -> list[Notice]:
        """These are about the log itself, and can name any workload."""
        return super().notices(limit) if self._visible.everything else []

    def count_dead_letters(self) -> int:
        return super().count_dead_letters() if self._visible.everything else 0
