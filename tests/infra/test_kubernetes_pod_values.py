"""Which pods count toward a workload's CPU, memory or custom metric, and for how much."""

import pytest
from msgspec.structs import replace

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.kubernetes import pods, selectors
from tidebook.infra.kubernetes.plan import timestamp
from tidebook.infra.kubernetes.pod_values import Measurement, total
from tidebook.infra.signals.reading import NoData, Reading

NOW = 1_800_000_000
CPU = Signal(name="cpu", kind="cpu", target=1)
PERCENT = replace(CPU, percent=True)


def container(name="app", cpu="500m", **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu} if cpu else {}}} | more


def pod(name, age=1000, changed=900, ready=True, metadata=(), **spec):
    """Its readiness changed that many seconds ago."""
    readiness = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp(NOW - changed)}
    status = {"phase": "Running", "podIP": "10.0.0.9", "startTime": timestamp(NOW - age), "conditions": [readiness]}
    whole = {
        "metadata": {"name": name} | dict(metadata),
        "spec": {"containers": [container()]} | spec,
        "status": status,
    }
    return pods.PODS.trim(whole)


def used(app="250m", age=5, **others):
    return Measurement(NOW - age, 15, {"app": app} | others)


@pytest.mark.parametrize(
    ("other", "measured", "expected"),
    [
        (pod("b"), used("1500000000n"), Reading(1.75)),
        (pod("b", age=30, changed=21), used("2"), Reading(2.25)),
        # Its window began before it was ready.
        (pod("b", age=30, changed=19), used("2"), Reading(0.25, partial=True)),
        (pod("b", age=30, changed=19), None, Reading(0.25, partial=True)),
        # The measurement is of an earlier pod with its name.
        (pod("b", age=3, changed=2), used("x"), Reading(0.25, partial=True)),
        # It is starting, has never been ready, or is in a crash loop.
        (pod("b", age=30, changed=30, ready=False), used("2"), Reading(0.25)),
        (pod("b", changed=990, ready=False), used("2"), Reading(0.25)),
        (pod("b", changed=200, ready=False), None, Reading(0.25)),
        # It was ready once, and may be overloaded.
        (pod("b", changed=10, ready=False), used("2"), Reading(2.25)),
        (pod("b", metadata={"deletionTimestamp": "soon"}), used("2"), Reading(0.25)),
        (pod("b"), None, Reading(0.25, True, "the metrics API has no cpu for a pod that is ready")),
        (pod("b"), used(age=181), Reading(0.25, True, "the metrics API's cpu of a pod is over 3 minutes old")),
        (pod("b"), used("-1"), Reading(0.25, True, "the metrics API gives a value that is negative or not a number")),
    ],
)
def test_a_second_pod_counts_only_once_it_is_measured_at_its_work(other, measured, expected):
    assert total(CPU, [pod("a"), other], {"a": used(), "b": measured}, NOW) == expected


def test_pods_that_are_all_too_young_give_no_value_but_their_memory_counts():
    young = [pod("a", age=10, changed=8)]

    assert total(CPU, young, {"a": used("2")}, NOW) == Reading(None)
    assert total(replace(CPU, kind="memory"), young, {"a": used("2Ki")}, NOW) == Reading(2048)


SIDECAR = container("mesh", "300m", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "signal", "percent"),
    [
        ({"initContainers": [SIDECAR, container("setup", None)]}, PERCENT, 50),
        ({"initContainers": [SIDECAR]}, replace(PERCENT, container="mesh"), 100),
        ({"containers": [container(), container("mesh", None)]}, replace(PERCENT, container="app"), 20),
        ({"containers": [container(cpu=None)], "resources": {"requests": {"cpu": "2"}}}, PERCENT, 20),
    ],
)
def test_each_pod_adds_its_use_in_percent_of_its_own_request(spec, signal, percent):
    measurements = {"a": used("100m", mesh="300m"), "b": used("100m", mesh="300m")}

    reading = total(signal, [pod("a", **spec), pod("b", **spec)], measurements, NOW)

    assert reading == Reading(pytest.approx(2 * percent))


@pytest.mark.parametrize(
    ("signal", "measured", "cause"),
    [
        (PERCENT, used(), "the container mesh has no cpu request"),
        (replace(CPU, container="ap"), used(), "no container ap"),
        (replace(CPU, container="mesh"), used(), "has no cpu"),
        (CPU, used(age=181), "3 minutes old"),
    ],
)
def test_with_no_pod_measured_there_is_no_data(signal, measured, cause):
    only = pod("a", initContainers=[container("mesh", None, restartPolicy="Always")])

    with pytest.raises(NoData, match=cause):
        total(signal, [only], {"a": measured}, NOW)


def test_a_selector_is_written_as_the_api_reads_it():
    text = "app=a,tier in (web,api),zone notin (x),live,!canary"

    assert selectors.selector_text(selectors.parse_selector(text)) == text
