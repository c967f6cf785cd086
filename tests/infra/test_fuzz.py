"""Each parser gives a value or its one declared error, whatever it is fed. FUZZ_EXAMPLES makes a run longer."""

import json
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support.live import ROOT
from tidebook.app import times
from tidebook.app.config.address import Address
from tidebook.app.config.file import load
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Declaration, PodsReport, Sample
from tidebook.domain.pool.observations import Claim, PodView, PoolPodReport
from tidebook.domain.stream import Input
from tidebook.infra.bus import wire
from tidebook.infra.fission import executor_api
from tidebook.infra.fission.signing import SIGNATURE, TIMESTAMP, Signer
from tidebook.infra.knative import stats
from tidebook.infra.kubernetes.selectors import parse_selector
from tidebook.infra.scraping import prometheus
from tidebook.infra.store import packing

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
AWKWARD = [
    b"\0",
    b"\xff",
    b"-",
    b"9" * 400,
    b"1e999",
    b"nan",
    b'"',
    b"\\ud800",
    b"{",
    b"[]",
    b"null",
    b"\n",
    "²٣".encode(),
]
SAMPLE = Sample(workload="a/b", at=1.0, source="s", concurrency=2.5, pods=1)
MESSAGES = [
    SAMPLE,
    Declaration(workload="a/b", at=1, settings=setting_keys.parse({})),
    PodsReport(workload="a/b", at=1, replicas=1, ready=1, problems={"p": "q"}),
    Claim(workload="pool:a/b", at=1, claim="c", function="a/f", version="1", asked_at=1, until=2),
    PoolPodReport(workload="pool:a/b", at=1, pod="p", view=PodView("r", ready=True)),
]
FUNCTION = {"metadata": {"name": "f", "generation": 1}, "spec": {"environment": {"name": "e"}}}


@st.composite
def near(draw, *good):
    """Random bytes rarely get past the first check, so good input is damaged in a few places."""
    data = draw(st.sampled_from(good))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.sampled_from(AWKWARD) | st.binary(max_size=3))
        data = data[:start] + patch + data[start + draw(st.integers(0, 4)) :]
    return data


def text(*good):
    return near(*(each.encode() for each in good)).map(lambda data: data.decode(errors="surrogateescape"))


@fuzz
@given(near(*map(wire.encode, MESSAGES), wire.encode(MESSAGES)), st.sampled_from(sorted(wire.MESSAGES)))
def test_a_message_is_read_or_refused(data, topic):
    for found in wire.unpack(topic, data):
        assert isinstance(found, wire.RefusedMessage) or wire.unpack(topic, wire.encode(found)) == [found]


PARSERS = {
    "stat": (near(stats.encode_stat(Stat("pod", 1, 0, 2, 0, 9))), stats.decode_stat, ValueError),
    "stats": (near(b"\n\r\n\x01a\x12\x01b\x1a\x05\n\x03pod"), stats.decode_batch, ValueError),
    "prometheus": (
        near(b'# TYPE busy gauge\nbusy{model="a"} 1.5\nbusy{model="b"} 2 17\n'),
        lambda data: prometheus.total(data, ['busy{model="a"}']),
        ValueError,
    ),
    "series": (text('busy{model="a",b="c"}'), prometheus.selector, ValueError),
    "selector": (text("a=b,c in (d,e),!f,g!=h"), parse_selector, ValueError),
    "time": (
        text("2026-03-01T14:05:00+01:00", "14:05:07.5", "1772373900.5", "1h 10m ago"),
        lambda given: times.parse_time("--at", given, 1.8e9),
        BadInput,
    ),
    "address": (text("[::1]:8080", "9091"), lambda given: Address.parse("--admin", given), BadInput),
    "setting": (
        st.dictionaries(st.sampled_from(setting_keys.KEYS), text("1h30m", "1.5e2", "7", "true"), max_size=2),
        setting_keys.parse,
        BadInput,
    ),
    "ask": (
        near(json.dumps(FUNCTION).encode()),
        lambda data: executor_api.read_ask(executor_api.ACQUIRE, {}, data),
        executor_api.ApiError,
    ),
    "taps": (near(executor_api.tap("a/f", "10.0.0.1:8888")[1]), executor_api.read_taps, executor_api.ApiError),
    "signature": (
        text("1800000000"),
        lambda given: Signer([b"s"], "executor").fault("POST", given, b"", {TIMESTAMP: given, SIGNATURE: given}, 1.8e9),
        (),
    ),
    "batch": (near(packing.pack([Input(1, 1.0, SAMPLE)])), packing.unpack, packing.Damaged),
}


@pytest.mark.parametrize("name", PARSERS)
@fuzz
@given(data=st.data())
def test_a_parser_raises_only_its_own_error(name, data):
    strategy, parse, error = PARSERS[name]

    try:
        parse(data.draw(strategy))
    except error as refusal:
        assert str(refusal)


@fuzz
@given(data=near(*((ROOT / "examples" / name).read_bytes() for name in ("tidebook.yaml", "pool/tidebook.yaml"))))
@example(data=b"? [a]\n: b\n")
def test_a_settings_file_is_read_or_refused(tmp_path, data):
    (tmp_path / "hello.py").touch()
    path = tmp_path / "tidebook.yaml"
    path.write_bytes(data)

    with suppress(BadInput):
        assert load(path).programs
