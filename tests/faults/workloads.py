"""The workloads, the worker and the pool of a run, with settings that its dice choose."""

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.pool.observations import Function, PoolSettings
from tidebook.domain.target import Target
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import MetricSource, Workload
from tidebook.infra.signals.sources import KafkaSource

# Requests in flight for each pod.
TARGET = 2
LEASE_S = 6.0
SETTINGS = {"window": "6s", "target": str(TARGET), "target-utilization-percentage": "100"}
WORKLOADS = "shop/cart", "shop/search"
POOL = "pool:shop/python"
WORKER = "shop/mailer"
BACKLOG_TARGET, PARTITIONS, PERIOD_S = 10, 4, 2
SOURCES = {"orders": KafkaSource("simulated:9092")}


def draw_workload(dice, name):
    choices = {
        "scale-to-zero-grace-period": dice.choice(["1s", "3s"]),
        "target-burst-capacity": dice.choice(["0", "-1", "4"]),
        "policy": dice.choice(["standard", "standard", "adaptive"]),
    }
    if dice.steady:
        # A leap takes only samples that are well within the window, so with a short one it would not outlast any lag.
        choices["window"] = "12s"
    settings = setting_keys.parse(SETTINGS | choices)
    target = Target("uid", dice.randrange(3))
    workload = Workload(name=name, settings=settings, executor="cluster", target=target)
    gauge = MetricSource(format="prometheus", concurrency=("in_flight",))
    # The first is scraped, and the gateway measures the other.
    return replace(workload, load_from="pods", metrics=gauge) if name == WORKLOADS[0] else workload


def draw_worker(dice):
    every = {"period": f"{PERIOD_S}s"}
    backlog = {"source": "orders", "group": "mailers", "topics": "mail", "target": BACKLOG_TARGET}
    signals = {
        "backlog": backlog | every | dice.choice([{}, {"fallback": 2}]),
        "cpu": {"resource": "cpu", "target": 1} | every,
    }
    settings = setting_keys.parse({"window": "6s", "policy": dice.choice(["standard", "standard", "knative"])})
    settings = signal_keys.add(settings, signals, serves=False, by_metric=False, in_cluster=True)
    target = Target("uid", dice.randrange(3))
    return Workload(name=WORKER, settings=settings, executor="cluster", load_from="none", target=target)


def draw_pool(dice):
    brief = {"version": "1", "idle_timeout": 3.0, "timeout": LEASE_S, "start_timeout": 15.0}
    functions = [
        Function(name="shop/a", max_pods=2, requests_per_pod=dice.randint(1, 3), **brief),
        Function(name="shop/b", max_pods=3, once_only=dice.random() < 0.3, **brief),
        Function(name="shop/broken", **brief),
    ]
    sizes = {"min_size": dice.randint(0, 2), "max_size": dice.randint(2, 4), "size_window": 8.0}
    return LivePool(
        name=POOL,
        settings=PoolSettings(runtime="1", keep_failed=3.0, **sizes),
        executor="cluster",
        deployment_description="the pool",
        target=Target("uid", sizes["min_size"]),
        functions={function.name: function for function in functions},
    )
