"""What a manifest may say under `signals` and `schedules`, and how a mistake is named."""

import pytest
from msgspec import json

from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.infra.platform import schedules

QUERY = {"source": "metrics", "query": "up", "target": "1"}
LAG = {"source": "orders", "group": "mailers", "topics": "mail", "target": "1"}


def read(signals, settings=None, **options):
    options = {"serves": True, "by_metric": False, "in_cluster": True} | options
    return signal_keys.add(setting_keys.parse(settings or {}), signals, **options)


@pytest.mark.parametrize(
    ("entry", "target"),
    [
        ({"resource": "cpu", "target": "500m"}, 0.5),
        ({"resource": "cpu", "target": 1.5}, 1.5),
        ({"resource": "cpu", "target": "70 %"}, 70),
        ({"resource": "memory", "target": "1.5Gi"}, 1.5 * 2**30),
        ({"resource": "memory", "target": "500M"}, 5e8),
        ({"metric": "queue_depth", "target": "250m"}, 0.25),
        (LAG | {"target": "10k"}, 10_000),
        (QUERY | {"target": "1e3"}, 1000),
        ({"sent": True, "target": 0.8}, 0.8),
    ],
)
def test_a_target_is_read_in_its_signals_unit_and_survives_the_topic(entry, target):
    settings = read({"a": entry})

    assert settings.all_signals[-1].target == target
    assert json.decode(json.encode(settings), type=Settings) == settings


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"resource": "cpu", "target": "512Mi"}, "target is '512Mi', but must be CPU"),
        ({"resource": "cpu", "target": "70"}, "such as 500m.*such as 70%"),
        ({"resource": "memory", "target": "512m"}, "must be memory of 1Mi or more"),
        ({"resource": "memory", "target": "512"}, "with its unit"),
        ({"resource": "memory", "target": "512MB"}, "such as 512Mi"),
        ({"resource": "gpu", "target": "1"}, "must be one of cpu, memory"),
        ({"series": "cache", "target": "80%"}, "in the signal's own unit"),
        (QUERY | {"target": "5m"}, "in the signal's own unit"),
        (QUERY | {"target": "0"}, "0.01 or more"),
        (QUERY | {"target": "1e999"}, "0.01 or more"),
        (QUERY | {"period": "5"}, "period is '5', but must be a duration with a unit"),
        (QUERY | {"query": {"job": "a"}}, "needs quotes"),
        (QUERY | {"fallbak": "2"}, "Did you mean 'fallback'"),
        ({"query": "up", "target": "1"}, "it needs `source`"),
        ({"sent": True}, "it needs `target`"),
        ({"sent": False, "target": "1"}, "must be true"),
        (QUERY | LAG, "has query and group"),
        ({"target": "1"}, "exactly one of the keys"),
        (LAG | {"topics": "mail, post"}, "a topic is 'mail, post'"),
        ({"metric": "../../secrets", "target": "1"}, "must be the name of a metric"),
        ({"metric": "depth", "of": "../other", "target": "1"}, "RESOURCE/NAME"),
        ("500m", "must be a mapping"),
    ],
)
def test_a_bad_signal_is_refused_by_name(entry, cause):
    with pytest.raises(BadInput, match=f"^signal a: .*{cause}"):
        read({"a": entry})


@pytest.mark.parametrize(
    ("signals", "options", "cause"),
    [
        ({"a": {"resource": "cpu", "target": "70%"}}, {"in_cluster": False}, "no request to take a percentage of"),
        ({"a": {"metric": "depth", "target": "1"}}, {"in_cluster": False}, "only for a workload on Kubernetes"),
        ({"a": {"resource": "cpu", "target": "1"}}, {"serves": False}, "nothing could wake it"),
        ({"rps": {"target": "1"}}, {"serves": False}, "no requests to scale on"),
        ({}, {"serves": False}, "needs `signals` or `schedules`"),
        ({"concurrency": {"target": "1"}}, {"by_metric": True, "settings": {"target": "5"}}, "Give it in one place"),
        ({f"s{number}": QUERY for number in range(9)}, {}, "at most 8"),
        ({"Back Log": QUERY}, {}, "lower-case letters"),
    ],
)
def test_signals_that_do_not_fit_their_workload_are_refused(signals, options, cause):
    with pytest.raises(BadInput, match=cause):
        read(signals, **options)


@pytest.mark.parametrize(
    ("signals", "by_metric", "names"),
    [
        (None, False, ["concurrency"]),
        ({"a": QUERY}, False, ["requests", "a"]),
        ({"a": QUERY}, True, ["concurrency", "a"]),
        ({"a": QUERY, "rps": {"target": "5"}}, False, ["a", "rps"]),
        ({"rps": {"target": "5"}}, True, ["rps"]),
    ],
)
def test_an_http_workload_always_has_a_signal_in_requests(signals, by_metric, names):
    assert [signal.name for signal in read(signals, by_metric=by_metric).all_signals] == names


def test_a_manifests_schedule_sets_a_minimum_in_its_zone():
    listed = schedules.read([{"replicas": 2, "days": "Mon-Fri", "hours": "08:00-18:00", "zone": "Europe/Berlin"}])
    friday_nine_in_berlin = 1_800_000_000.0

    assert schedules.minimum_at(listed, friday_nine_in_berlin) == (2, friday_nine_in_berlin + 9 * 3600)
    assert schedules.minimum_at(listed, friday_nine_in_berlin + 86400) == (0, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"zone": "Berlin"}, "'Berlin' is not known"),
        ({"hours": "8-18"}, "must be like 08:00-18:30"),
        ({"days": "weekdays"}, "must be like Mon-Fri"),
        ({"replicas": "0"}, "of 1 or more"),
        ({"timezone": "UTC"}, "Did you mean 'zone'"),
    ],
)
def test_a_bad_schedule_is_refused_by_its_place(change, cause):
    good = {"replicas": "2", "hours": "08:00-18:00", "zone": "UTC"}

    with pytest.raises(BadInput, match=f"^schedule 2: .*{cause}"):
        schedules.read([good, good | change])
