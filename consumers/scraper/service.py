"""A scrape through a workload's Service, for pods that a mesh hides."""

from tidebook.consumers.role import together
from tidebook.consumers.scraper.scrape import NO_ENDPOINTS, NO_NEW_POD, SERVICE_FAILED, Scrape
from tidebook.domain.autoscaler.sampling import Stat, sample_size
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.scraping.endpoint import PodFailure
from tidebook.infra.scraping.scrape_client import ScrapeClient

# How often each worker asks the Service before it gives up.
MAX_ATTEMPTS = 10


class _NoNewPod(PodFailure):
    pass


async def scrape_service(client: ScrapeClient, source: MetricSource, scrape: Scrape, old_after_s: float) -> None:
    """Fills in `scrape`. The Service chooses the pod, so workers go on asking until enough distinct ones answer."""
    service = source.service
    if service is None:
        scrape.error = NO_ENDPOINTS
        return
    needed = sample_size(scrape.ready)
    answered_pods: set[str] = set()
    old: list[Stat] = []
    young: list[Stat] = []

    async def work() -> None:
        attempts = 0
        while True:
            attempts += 1
            try:
                stat = await client.load_behind(source, service).get()
                if stat.pod in answered_pods:
                    raise _NoNewPod("it keeps choosing pods that have answered already")
            except PodFailure:
                if attempts >= MAX_ATTEMPTS:
                    raise
                continue
            answered_pods.add(stat.pod)
            if stat.uptime_s >= old_after_s:
                old.append(stat)
                return
            # A young pod would read low, so it is kept only in case too few old ones answer.
            if len(young) == needed:
                return
            young.append(stat)

    try:
        await together(*(work() for _ in range(needed)))
    except _NoNewPod as failure:
        if len(old) + len(young) < needed:
            scrape.error = NO_NEW_POD
            scrape.pods["service"] = str(failure)
    except PodFailure as failure:
        scrape.error = SERVICE_FAILED
        scrape.pods["service"] = str(failure)
    scrape.answers = (old + young)[:needed]
