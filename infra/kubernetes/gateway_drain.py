"""Keeps a stopping gateway up until no Service leads to it. The workloads' EndpointSlices are rewritten one by one."""

import asyncio
import socket
from functools import cache
from ipaddress import ip_address

import structlog

from tidebook.infra.kubernetes import routes
from tidebook.infra.kubernetes.plan import Context

log = structlog.get_logger()
# It gives up when no Service has been moved for this long. A pod that turns unready is taken out within 6 s, and a
# write that times out takes 15 s.
PATIENCE_S = 20
# Traffic goes on arriving until every node has learnt of the last change.
SETTLE_S = 3
_POLL_S = 0.25


async def wait_until_unrouted(context: Context, own_ip: str, own_port: int) -> None:
    time = asyncio.get_running_loop().time
    is_own = cache(_is_local) if ip_address(own_ip).is_unspecified else own_ip.__eq__

    def services_left() -> int:
        leading = routes.leading_to_gateways(context)
        return sum(count for (ip, port), count in leading.items() if port == own_port and is_own(ip))

    fewest = services_left()
    moved_at = time()
    if fewest:
        log.info("Waiting until no Service leads here; signal again to stop at once", services=fewest)
    while left := services_left():
        if left < fewest:
            fewest = left
            moved_at = time()
        if time() - moved_at > PATIENCE_S:
            log.warning("Stopping, although Services still lead here: none is being moved", services=left)
            return
        await asyncio.sleep(_POLL_S)
    # Even if there was none to wait for, the last may have been moved just before the signal.
    await asyncio.sleep(SETTLE_S)


def _is_local(ip: str) -> bool:
    """Only an address of this pod can be bound."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as trial:
            trial.bind((ip, 0))
    except OSError:
        return False
    return True
