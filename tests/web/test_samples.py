"""`POST /api/v1/samples`, on a real server with the in-process bus."""

import asyncio
import socket

import aiohttp
import pytest

from tests.support.roles import MemoryPlatform
from tests.support.world import START
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import Health
from tidebook.app.web import samples
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.observations import Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import SCRAPES, partition_of
from tidebook.infra.bus.kafka import KafkaBus, KafkaSettings
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.runtime.tokens import read_token

SIGNALS = {"jobs": {"sent": True, "target": 10}, "cpu": {"resource": "cpu", "target": "500m"}}
JOBS = {"workload": "mailer", "signal": "jobs", "value": 12}


class Service:
    def __init__(self):
        self.bus, self.platform = MemoryBus(lambda: START), MemoryPlatform(load_from="external")
        settings = signal_keys.add(setting_keys.parse({}), SIGNALS, serves=False, by_metric=False, in_cluster=False)
        self.platform.inventory.update("default/mailer", Workload(name="default/mailer", settings=settings))
        self.admin, self.listener = Admin(Health(), lambda: START, None), socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/api/v1/samples"

    async def post(self, body, token="secret"):
        content = {"data" if isinstance(body, bytes) else "json": body}
        async with aiohttp.request("POST", self.url, headers={"Authorization": f"Bearer {token}"}, **content) as answer:
            return answer.status, await answer.json()

    @property
    def records(self):
        return [record for _, log in sorted(self.bus.logs.items()) for record in log.records]

    @property
    def samples(self):
        return [sample for record in self.records for sample in wire.unpack(record.topic, record.value)]


@pytest.fixture
async def service(stack, monkeypatch):
    monkeypatch.setenv("TIDEBOOK_TOKEN", "secret")
    service = Service()
    service.admin.take_samples(service.platform, service.bus)
    await stack.enter_async_context(service.admin.serving(service.listener))
    return service


async def test_a_short_sample_is_filled_in_and_put_on_its_workloads_partition(service):
    assert await service.post(JOBS | {"arrived": 480}) == (200, {"accepted": 1})

    whole = Sample(workload="default/mailer", at=START, source="api", signal="jobs", value=12, arrived=480)
    assert service.samples == [whole]
    [record] = service.records
    assert (record.topic, record.partition, record.own) == (SCRAPES, partition_of("default/mailer", 8), False)


async def test_an_array_may_mix_workloads_requests_and_problems(service):
    requests = {"type": "sample", "workload": "shop/cart", "at": START - 1, "source": "mine", "concurrency": 25}

    answer = await service.post([requests, {"workload": "mailer", "signal": "jobs", "problem": "Redis is away"}])

    assert answer == (200, {"accepted": 2})
    assert {(each.concurrency, each.problem) for each in service.samples} == {(25, ""), (None, "Redis is away")}


async def test_two_samples_in_one_millisecond_are_not_taken_for_a_repeat_and_a_true_repeat_is_passed_on(service):
    for body in JOBS, JOBS, JOBS | {"at": START - 1}, JOBS | {"at": START - 1}:
        assert (await service.post(body))[0] == 200

    first, second, *repeats = (each.at for each in service.samples)
    assert first < second
    assert repeats == [START - 1, START - 1]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"workload": "mailre"}, 404, "no workload 'default/mailre'. Did you mean 'default/mailer'?"),
        ({"signal": "job"}, 400, "no signal 'job' with `sent: true`. Did you mean 'jobs'?"),
        ({"signal": "cpu"}, 400, "no signal 'cpu' with `sent: true`"),
        ({"signal": ""}, 400, "does not name its `signal`"),
        ({"value": None}, 400, "has no `value`"),
        ({"value": -1}, 400, "$.value"),
        ({"value": "12"}, 400, "$.value"),
        ({"valeu": 1}, 400, "'valeu' is not a field of a sample. Did you mean 'value'?"),
        ({"source": "poller", "signal": "cpu"}, 400, "'poller' is Tidebook's own"),
        ({"source": "scraper"}, 400, "'scraper' is Tidebook's own"),
        ({"at": START * 1000}, 400, "in the future"),
        ({"at": START + 11}, 400, "11 s in the future"),
        ({"at": START - 61}, 400, "61 s old"),
        ({"concurrency": 3}, 400, "a sample of its own"),
        ({"type": "pods"}, 400, "$.type"),
        ({"v": 2}, 400, "$.v"),
        ({"source": "first"}, 400, "the same workload, signal, `source` and `at`"),
        ({"signal": "", "value": None, "concurrency": 1}, 400, "does not scale on requests"),
        ({"signal": "", "value": None, "concurrency": 1, "gateway": True}, 400, "does not scale on requests"),
        ({"signal": "", "value": None, "workload": "shop/cart", "rps": 1}, 400, "has no concurrency"),
    ],
)
async def test_one_bad_sample_is_named_and_none_of_its_array_is_taken(service, change, status, words):
    answered, body = await service.post([JOBS | {"source": "first"}, JOBS | change])

    assert (answered, service.samples) == (status, [])
    assert body["error"].startswith("Sample 2 of 2 is refused")
    assert words in body["error"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"jobs=12", 400, "must be a sample in JSON"),
        (b'"\xff"', 400, "must be a sample in JSON"),
        (b"[" * 100_000, 400, "must be a sample in JSON"),
        ([], 400, "from 1 to 1,000"),
        ([JOBS] * 1001, 400, "1,001 samples"),
        ([12], 400, "not a JSON object"),
        (b" " * 300_000, 413, "over 256 KiB"),
    ],
    ids=["text", "bytes", "deep", "empty", "many", "number", "long"],
)
async def test_a_body_of_the_wrong_shape_or_size_is_refused(service, body, status, words):
    answered, answer = await service.post(body)

    assert (answered, service.samples) == (status, [])
    assert words in answer["error"]


async def test_the_deciders_limits_on_sources_and_their_samples_are_kept_across_requests(service):
    sources = [JOBS | {"source": f"sender-{number}"} for number in range(257)]
    burst = [sources[0] | {"at": START + number / 1000} for number in range(1, 64)]

    assert "256 sources" in (await service.post(sources))[1]["error"]
    assert await service.post(sources[:256]) == (200, {"accepted": 256})
    assert "256 sources" in (await service.post(sources[256]))[1]["error"]
    assert await service.post(burst) == (200, {"accepted": 63})
    assert "more than 64 samples a second" in (await service.post(sources[0] | {"at": START + 0.5}))[1]["error"]
    assert "older than the last 64" in (await service.post(sources[0] | {"at": START - 5}))[1]["error"]


async def test_a_sample_is_not_checked_against_settings_that_are_not_those_in_force(service):
    service.platform.change(settings_valid=False)

    status, answer = await service.post(JOBS | {"workload": "shop/cart"})

    assert (status, "its resource has bad settings" in answer["error"], service.samples) == (503, True, [])


async def test_it_needs_the_token_even_from_this_machine(service):
    assert ((await service.post(JOBS, token="guess"))[0], service.samples) == (401, [])
    assert ((await service.post(JOBS, token=read_token()))[0], service.samples) == (403, [])


@pytest.mark.parametrize("frozen", [False, True])
async def test_nothing_is_called_accepted_while_the_bus_is_away(service, monkeypatch, frozen):
    async def send(_):
        if frozen:
            await asyncio.Future()
        raise Unavailable("Kafka", "nothing answers")

    monkeypatch.setattr(service.bus, "send", send)
    monkeypatch.setattr(samples, "SEND_TIMEOUT_S", 0.05)

    status, answer = await service.post(JOBS)

    assert status == 503
    assert answer["error"].startswith("Kafka gave no answer" if frozen else "Kafka is unavailable: nothing answers")


async def test_with_no_broker_the_sender_is_told_so(service, stack):
    # Nothing listens on a port that is only bound.
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    hosts = f"127.0.0.1:{closed.getsockname()[1]}"
    service.admin.take_samples(service.platform, KafkaBus(KafkaSettings(hosts), "test", lambda: START))

    status, answer = await service.post(JOBS)

    assert (status, f"nothing answers at {hosts}" in answer["error"]) == (503, True)
