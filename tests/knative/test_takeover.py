"""The steps of docs/guides/knative.md, under load, beside Knative's own autoscaler, activator and queue proxy."""

import json

import pytest

from tests.support import guides
from tests.support.live import Load, get, until
from tidebook.audit.replay.verify import replay
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]
CLASS, OURS = "autoscaling.knative.dev/class", "kpa.tidebook.dev"
SYSTEM = "--namespace=knative-serving"
# Knative's autoscaler waits for the lease of its forerunner, which lasts a minute.
PATIENCE_S = 180


def follow(cluster, command):
    guides.follow(cluster, command, image="tidebook")


def wait_for(cluster, name):
    cluster.kubectl(SYSTEM, "rollout", "status", name, f"--timeout={PATIENCE_S}s")


class Revision:
    """Requests go to its public Service with the headers that Knative's ingress would add."""

    def __init__(self, cluster, name, annotations=()):
        self.cluster, self.name = cluster, name
        settings = {"window": "6s", "target": "2", "target-utilization-percentage": "100", "target-burst-capacity": "0"}
        annotations = {f"autoscaling.knative.dev/{key}": value for key, value in settings.items()} | dict(annotations)
        container = {"image": "ko.local/server", "env": [{"name": "POD_NAME", "value": name}]}
        # Knative's webhook would add the two numbers, without which the activator panics.
        spec = {"containers": [container], "timeoutSeconds": 300, "containerConcurrency": 0}
        resource = {"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "spec": spec}
        labels = {"serving.knative.dev/configuration": name}
        resource["metadata"] = {"name": name, "labels": labels, "annotations": annotations}
        cluster.kubectl("create", "--filename=-", text=json.dumps(resource))
        cluster.kubectl("wait", "--for=condition=Ready", f"revision/{name}", f"--timeout={PATIENCE_S}s")
        headers = {"Knative-Serving-Namespace": "default", "Knative-Serving-Revision": name}
        self.load = Load(80, ip=self.read("/api/v1", "services")["spec"]["clusterIP"], headers=headers)

    def read(self, api, plural, suffix=""):
        return json.loads(self.cluster.request(f"{api}/namespaces/default/{plural}/{self.name}{suffix}")[1])

    @property
    def deployment(self):
        return self.read("/apis/apps/v1", "deployments", "-deployment")

    @property
    def count(self):
        return self.deployment["spec"]["replicas"]

    @property
    def order(self):
        """Tidebook's last order to it."""
        return self.deployment["metadata"]["annotations"].get("tidebook.dev/order")

    @property
    def mode(self):
        return self.read("/apis/networking.internal.knative.dev/v1alpha1", "serverlessservices")["spec"]["mode"]

    def serves_on(self, pods):
        """Gives it the load for that many pods. With the activator out of the path, only scrapes can show it."""
        self.load.set(2 * pods - 1)
        until(lambda: self.deployment["status"]["readyReplicas"] == self.count == pods, PATIENCE_S)
        until(lambda: self.mode == "Serve", PATIENCE_S)

    def sleeps(self):
        self.load.set(0)
        until(lambda: not self.count and not self.deployment["status"].get("replicas"), PATIENCE_S)

    def wakes(self):
        assert get(80, timeout=PATIENCE_S, **self.load.where) == (200, self.name)


def test_knative_is_taken_over_and_handed_back_under_load_and_no_request_fails(cluster, tmp_path):
    install, redirect, restart, stop_knative = guides.commands("knative.md", "Take over")
    start_knative, redirect_back, uninstall = guides.commands("knative.md", "Hand back")
    quick = {"data": {"scale-to-zero-grace-period": "6s"}}
    cluster.kubectl(SYSTEM, "patch", "configmap/config-autoscaler", "--type=merge", f"--patch={json.dumps(quick)}")
    for name in "controller", "autoscaler", "activator":
        wait_for(cluster, f"deployment/{name}")
    busy, sleepy = Revision(cluster, "busy"), Revision(cluster, "sleepy")
    busy.serves_on(2)
    sleepy.sleeps()

    # Knative's autoscaler still scales, on the reports that Tidebook passes on.
    follow(cluster, install)
    wait_for(cluster, "statefulset/tidebook")
    follow(cluster, redirect)
    follow(cluster, restart)
    wait_for(cluster, "deployment/autoscaler")
    sleepy.wakes()
    sleepy.sleeps()
    assert (busy.order, sleepy.order) == (None, None)

    # One revision is Tidebook's, and Knative's controller finds it Ready.
    ours = Revision(cluster, "ours", {CLASS: OURS})
    ours.sleeps()
    ours.wakes()
    assert (bool(ours.order), busy.order) == (True, None)

    follow(cluster, stop_knative)
    until(lambda: busy.order, PATIENCE_S)
    assert busy.count == 2
    busy.serves_on(3)
    sleepy.wakes()
    sleepy.sleeps()
    busy.serves_on(2)

    follow(cluster, start_knative)
    wait_for(cluster, "deployment/autoscaler")
    follow(cluster, redirect_back)
    follow(cluster, uninstall)
    until(lambda: "tidebook" not in cluster.kubectl(SYSTEM, "get", "pods").stdout, PATIENCE_S)
    orders = busy.order, sleepy.order
    busy.serves_on(3)
    sleepy.wakes()
    busy.sleeps()

    assert (busy.order, sleepy.order) == orders
    assert (busy.load.failures, busy.load.served > 100) == ([], True)
    (log,) = tmp_path.glob("tidebook-0.*/data/tidebook.db")
    database = Database(str(log))
    with reading(database) as reader:
        report = replay(reader)
        decided = {
            name: [
                entry.event().replicas for entry in reader.entries(f"default/{name}") if entry.type == "ScaleDecided"
            ]
            for name in ("busy", "sleepy")
        }
    database.close()
    assert (report.differences, report.not_replayable) == ([], [])
    # The takeover itself moved no count, and the wake was on the activator's report, not by the fallback.
    assert decided == {"busy": [3, 2], "sleepy": [1, 0]}
