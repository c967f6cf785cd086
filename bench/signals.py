"""One Tidebook process on Postgres, with 1,000 local workers. Each has the lag of its own consumer group on one real
broker, and its own query to one real Prometheus, both with a period of 5 s. Every tenth has a backlog and one pod; the
rest are at zero. The periods are the times between the samples of each signal in the log, after a warm-up. A signal's
wait from its last sample to the end counts too, if that is longer than a period. The bus is in the process, so every
connection to the broker is the poller's.
"""

import itertools
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil
import yaml
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from bench.figure import Figure, at_least, at_most
from bench.stack import percentile
from tests.services.prometheus import Prometheus
from tests.services.servers import Kafka, Postgres
from tests.support.live import Cluster, until
from tidebook.domain.observations import Sample
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

PERIOD_S, WARM_UP_S = 5, 20
TOPICS, PARTITIONS, MESSAGES = 100, 2, 10
SIGNALS = "lag", "query"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workloads", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=120, help="how long to measure")


def measure(options: Namespace) -> list[Figure]:
    count = options.workloads
    with ExitStack() as cleanup:
        postgres, kafka, prometheus = servers = Postgres(), Kafka(), Prometheus()
        for server in servers:
            cleanup.callback(server.destroy)
            server.start()
        _fill(kafka, count)
        prometheus.set_all([("jobs", _is_busy(number), {"queue": number}) for number in range(count)])
        Database(url := postgres.create_database()).upgrade()
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cluster = cleanup.enter_context(Cluster(folder, url))
        sources = {"orders": {"kafka": kafka.hosts}, "metrics": {"prometheus": prometheus.url}}
        workloads = {f"bench/w{number}": _workload(number) for number in range(count)}
        config = {"listen": cluster.port, "sources": sources, "workloads": workloads}
        (folder / "tidebook.yaml").write_text(yaml.safe_dump(config))

        started = cluster.wait_for(cluster.launch(), timeout=180)
        process = psutil.Process(started.pid)
        time.sleep(WARM_UP_S)
        began, used_s = time.time(), sum(process.cpu_times()[:2])
        connections = {kafka.port: 0, prometheus.port: 0}
        while time.time() < began + options.seconds:
            time.sleep(1)
            ports = [each.raddr.port for each in process.net_connections() if each.raddr]
            connections = {port: max(most, ports.count(port)) for port, most in connections.items()}
        ended = time.time()
        cores = (sum(process.cpu_times()[:2]) - used_s) / (ended - began)
        megabytes = process.memory_info().rss / 2**20
        # The last samples are still on their way to the log.
        time.sleep(PERIOD_S)
        samples = _samples(cluster.database, began, ended)
        started.log.write_text("")

    figures = []
    for signal in SIGNALS:
        figures += _periods(signal, [samples[name, signal] for name in workloads], began, ended)
    return [
        *figures,
        at_most("connections to the broker, most", connections[kafka.port], "", 1),
        Figure("connections to Prometheus, most", connections[prometheus.port], ""),
        Figure("CPU of the whole process", cores, "cores"),
        Figure("memory", megabytes, "MB"),
    ]


def _is_busy(number: int) -> bool:
    return number % 10 == 0


def _workload(number: int) -> dict[str, object]:
    shared = {"target": 100, "period": f"{PERIOD_S}s"}
    lag = {"source": "orders", "group": f"group-{number}", "topics": [f"topic-{number % TOPICS}"]}
    query = {"source": "metrics", "query": f'sum(jobs{{queue="{number}"}})'}
    return {
        "command": ["sleep", "infinity"],
        "protocol": "none",
        "settings": {"allow-zero-initial-scale": "true", "initial-scale": 0},
        "signals": {"lag": lag | shared, "query": query | shared},
    }


def _fill(kafka: Kafka, count: int) -> None:
    """Each group has read its topic to the end, or if it is busy, half of it."""
    client = {"bootstrap.servers": kafka.hosts, "log_level": 0}
    admin, producer = AdminClient(client), Producer(client)
    topics = [f"topic-{number}" for number in range(TOPICS)]
    for created in admin.create_topics([NewTopic(topic, PARTITIONS) for topic in topics]).values():
        created.result()
    for topic, partition, _ in itertools.product(topics, range(PARTITIONS), range(MESSAGES)):
        producer.produce(topic, b"job", partition=partition)
    assert producer.flush(120) == 0

    def commit(number: int) -> bool:
        offset = MESSAGES // 2 if _is_busy(number) else MESSAGES
        offsets = [TopicPartition(topics[number % TOPICS], partition, offset) for partition in range(PARTITIONS)]
        (done,) = admin.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(f"group-{number}", offsets)]
        ).values()
        return not any(partition.error for partition in done.result().topic_partitions)

    for number in range(count):
        until(lambda number=number: commit(number))


def _samples(database: Database, began: float, ended: float) -> dict[tuple[str, str], list[Sample]]:
    found = defaultdict(list)
    with reading(database) as reader:
        for partition in reader.heads():
            for _, items in reader.inputs(partition, 0):
                for sample in (item.observation for item in items):
                    if isinstance(sample, Sample) and began <= sample.at <= ended:
                        found[sample.workload, sample.signal].append(sample)
    return found


def _periods(title: str, by_signal: list[list[Sample]], began: float, ended: float) -> list[Figure]:
    periods = []
    for samples in by_signal:
        times = [sample.at for sample in samples]
        periods += [later - at for at, later in itertools.pairwise(times)]
        unfinished = ended - max(times, default=began)
        if unfinished > PERIOD_S:
            periods.append(unfinished)
    whole = sum(sample.value is not None and not sample.partial for samples in by_signal for sample in samples)
    return [
        at_most(f"{title}: period, p50", percentile(periods, 50), "s", 1.02 * PERIOD_S),
        at_most(f"{title}: period, p99", percentile(periods, 99), "s", 1.1 * PERIOD_S),
        Figure(f"{title}: period, longest", max(periods), "s"),
        at_least(f"{title}: polls that gave a value", 100 * whole / max(1, sum(map(len, by_signal))), "%", 99),
    ]
