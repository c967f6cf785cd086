"""Whether scraping one workload works, and when that is worth a report."""

from tidebook.consumers.scraper.scrape import Scrape
from tidebook.domain.observations import MAX_PROBLEMS, ScrapeReport, printable
from tidebook.infra.platform.workloads import Workload

# Health is reported at most this often, so that a pod which fails now and then does not fill the log.
HEALTH_REPORT_S = 5


class ScrapeHealth:
    """Its times are on the event loop's clock."""

    __slots__ = ("_failing", "_last", "_latest_began_at", "_reported_at")

    def __init__(self) -> None:
        # The cause for each pod that is failing.
        self._failing: dict[str, str] = {}
        self._last: ScrapeReport | None = None
        self._reported_at = 0.0
        # Scrapes may overlap, and health goes by the one that began last.
        self._latest_began_at = 0.0

    def note(self, workload: Workload, scrape: Scrape, now: float) -> ScrapeReport | None:
        """Returns a report, yet to be dated, if one is due."""
        if scrape.began_at < self._latest_began_at:
            return None
        self._latest_began_at = scrape.began_at
        problems = self._failing
        if problems or any(scrape.pods.values()):
            problems = self._note_failures(workload, scrape)
        last = self._last
        if last and last.error == scrape.error and last.problems == problems and last.route == scrape.route:
            return None
        # The first trouble is reported at once.
        was_healthy = last is None or not (last.error or last.problems)
        if not was_healthy and now - self._reported_at < HEALTH_REPORT_S:
            return None
        self._reported_at = now
        self._last = ScrapeReport(
            workload=workload.name, at=0, error=scrape.error, problems=problems, route=scrape.route
        )
        return self._last

    def _note_failures(self, workload: Workload, scrape: Scrape) -> dict[str, str]:
        """Returns as many as a report has room for."""
        # A pod stays on the list until it answers or goes, whether or not it was in this sample.
        ready = {pod.name for pod in workload.ready}
        known = {pod: cause for pod, cause in self._failing.items() if pod in ready} | scrape.pods
        self._failing = {pod: printable(cause) for pod, cause in sorted(known.items()) if cause}
        return dict(list(self._failing.items())[:MAX_PROBLEMS])
