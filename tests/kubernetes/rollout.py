"""A rolling restart of the chart's gateways, watched as kube-proxy on a slow node would see it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import aiohttp

from tests.kubernetes.rig import autoscaler, deployment
from tests.support.live import until
from tidebook.consumers.role import cancel
from tidebook.infra.kubernetes import routes
from tidebook.infra.kubernetes.api import Api
from tidebook.infra.kubernetes.cache import Cache

# kube-proxy applies its changes at most once a second, and that takes time too.
LAG_S = 2


@dataclass
class Outcome:
    connections: int = 0
    # For each connection that failed, the cause. A Service with no endpoint counts as one.
    refused: list = field(default_factory=list)
    # Every gateway that a Service has led to, and those that they lead to at the end.
    gateways: set = field(default_factory=set)
    last_gateways: set = field(default_factory=set)
    took_s: float = 0


def put_to_sleep(rig, count):
    """Leaves that many workloads at zero behind the chart's gateways. The edge pod must be running."""
    rig.deploy_gateways()
    names = [f"asleep-{number}" for number in range(count)]
    manifests = [each for name in names for each in (deployment(name, 0), autoscaler(name))]
    with ThreadPoolExecutor(2) as creators:
        list(creators.map(lambda first: rig.create(*manifests[first::2]), range(2)))

    def is_settled():
        time.sleep(count / 200)
        statuses = [each.get("status", {}) for each in rig.list("tpa")]
        return all((each.get("phase"), each.get("mode")) == ("Inactive", "Proxy") for each in statuses)

    wait_for_gateways(rig, 60 + count)
    until(is_settled, 60 + count)


def wait_for_gateways(rig, timeout_s):
    rig.kubectl("rollout", "status", "deployment/tidebook-gateway", f"--timeout={timeout_s}s")


def restart_gateways(rig, timeout_s):
    return asyncio.run(_restart_gateways(rig, timeout_s))


async def _restart_gateways(rig, timeout_s):
    api = Api(1000, time.monotonic, read_only=True)
    await api.open(str(rig.kube.kubeconfig))
    cache = Cache(api, rig.namespace, lambda _: None)
    slices = cache.follow(routes.SLICES)
    while not slices.listed:
        await asyncio.sleep(0.05)
    outcome = Outcome()
    calling = asyncio.create_task(_keep_calling(slices, outcome))
    try:
        await asyncio.sleep(LAG_S)
        began = time.monotonic()
        await asyncio.to_thread(_roll, rig, timeout_s)
        outcome.took_s = time.monotonic() - began
        await asyncio.sleep(LAG_S + 1)
        assert not calling.done(), calling.exception()
    finally:
        await cancel(calling, *cache.tasks)
        await api.aclose()
    return outcome


def _roll(rig, timeout_s):
    def gateways():
        return {pod["metadata"]["name"] for pod in rig.list("pods")}

    old = gateways()
    rig.kubectl("rollout", "restart", "deployment/tidebook-gateway")
    wait_for_gateways(rig, timeout_s)
    until(lambda: not old & gateways(), timeout_s)


def _destinations(slices):
    """The addresses that the Services lead to. None stands for nowhere."""
    found = set()
    for (_, name), item in slices.objects.items():
        if name.endswith("-tidebook") or name.startswith("tidebook-gateway-"):
            ports = [port["port"] for port in item["ports"] or () if port["name"] == "http"]
            ready = [each["addresses"][0] for each in item["endpoints"] or () if each["conditions"]["ready"]]
            if ready or name.endswith("-tidebook"):
                found.update([f"{ip}:{port}" for ip in ready for port in ports] or [None])
    return found


async def _keep_calling(slices, outcome):
    """Ten times a second, it connects to every address that any Service has led to within the lag."""
    listed_at = {}
    connector = aiohttp.TCPConnector(force_close=True)
    # A gateway answers this itself, and wakes nothing.
    async with aiohttp.ClientSession(connector=connector, headers={"K-Network-Probe": "activator"}) as session:
        while True:
            now = time.monotonic()
            outcome.last_gateways = _destinations(slices)
            outcome.gateways |= outcome.last_gateways
            listed_at |= dict.fromkeys(outcome.last_gateways, now)
            addresses = [address for address, at in listed_at.items() if now - at <= LAG_S]
            causes = await asyncio.gather(*(_call(session, address) for address in addresses))
            outcome.connections += len(causes)
            outcome.refused += filter(None, causes)
            await asyncio.sleep(0.1)


async def _call(session, address):
    if address is None:
        return "a Service has no endpoint"
    try:
        async with asyncio.timeout(20), session.get(f"http://{address}/") as answer:
            return None if answer.status == 200 else f"{address} answered {answer.status}"
    except (aiohttp.ClientError, OSError) as error:
        return f"{address}: {error!r}"
