"""The chart's gateways keep a hard limit together."""

import signal

import pytest

from tests.gateway.sharing_load import POD, Callers, is_listening
from tests.kubernetes.rig import IP, SCRAPED, autoscaler, deployment
from tests.support.live import until
from tidebook.domain.autoscaler.events import Order

pytestmark = pytest.mark.slow
OTHER = "10.0.0.4"
# The pods here share one network stack, and their connections come from its first address. So that is listed too.
NODE = "10.0.0.1"


def test_two_gateways_keep_one_limit_while_one_of_them_is_replaced(rig):
    settings = {"container-concurrency": 1, "target": 1, "min-scale": 2, "max-scale": 2}
    rig.install().create(deployment("cart", 2, command=[*POD, "8012"]), autoscaler("cart", settings))
    rig.set_gateways(IP, OTHER, unready=[NODE])
    other = rig.launch_gateway(OTHER)
    rig.run()
    rig.wait_for(other)
    staying, leaving = gateways = [(IP, 8000), (OTHER, 8000)]
    callers = Callers(rig.folder, f"cart.{rig.namespace}")
    until(lambda: callers.call(staying) and callers.call(leaving) and len(callers.peaks) == 2)

    callers.assert_the_idle_pod_serves(gateways)
    for gateway in gateways:
        callers.start(gateway)
    try:
        callers.wait_for_more()
        with callers.long_request(leaving) as long:
            # Kubernetes lists a pod that is stopping as not ready.
            rig.set_gateways(IP, unready=[OTHER, NODE])
            callers.stop(leaving)
            other.send_signal(signal.SIGTERM)
            until(lambda: not is_listening(leaving))
            callers.wait_for_more()
        assert long.result() and other.wait(30) == 0
        callers.wait_for_more()
    finally:
        callers.stop()

    assert callers.failures == []
    assert set(callers.peaks.values()) == {1}


def test_a_hard_limit_keeps_the_gateway_in_the_path_unless_the_resource_says_otherwise(rig):
    """One such pod has more than the default burst capacity to spare."""
    settings = {"container-concurrency": 1000, "target": 1000, "min-scale": 1}
    rig.install().create(
        deployment("cart"),
        autoscaler("cart", settings, metrics=SCRAPED),
        deployment("open"),
        autoscaler("open", settings | {"target-burst-capacity": 211}, metrics=SCRAPED),
    )
    rig.run()

    def status(name):
        return rig.get("tpa", name)["status"]

    until(lambda: status("open")["mode"] == "Serve" and status("cart")["phase"] == "Active")

    assert status("cart")["mode"] == "Proxy"
    assert {event.mode for event in rig.events(Order)} == {"Proxy"}
