"""Stand-ins for what a node and Knative do: the kubelet, the Service proxy and the ServerlessService controller.

python node.py KUBECONFIG POD_NETWORK
"""

import asyncio
import itertools
import os
import random
import signal
import sys
import time
from contextlib import suppress
from functools import partial

from tidebook.infra.kubernetes.api import Api, Kind, Refused
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.plan import reference, timestamp
from tidebook.infra.kubernetes.routes import SLICES
from tidebook.infra.runtime.outage import Unavailable

PODS, SERVICES = Kind("v1", "pods"), Kind("v1", "services")
SERVERLESS_SERVICES = Kind("networking.internal.knative.dev/v1alpha1", "serverlessservices")
ACTIVATOR_IP, QUEUE_PORT = "10.0.0.3", 8012


class Node:
    def __init__(self, api, network):
        self.api, self.changed = api, asyncio.Event()
        cache = Cache(api, None, lambda _: None)
        cache.touch = lambda _: self.changed.set()
        self.pods, self.services, self.routers = (
            cache.follow(Source(kind)) for kind in (PODS, SERVICES, SERVERLESS_SERVICES)
        )
        self.slices = cache.follow(SLICES)
        self.addresses = (f"{network}.{high}.{low}" for high, low in itertools.product(range(256), range(1, 255)))
        self.running, self.processes, self.listeners = {}, set(), {}

    async def run(self):
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), 1)
            self.changed.clear()
            for key, pod in self.pods.objects.items():
                if pod["metadata"]["uid"] not in self.running:
                    self.running[pod["metadata"]["uid"]] = asyncio.create_task(self.kubelet(key, pod))
            await self.listen_for_services()
            for router in list(self.routers.objects.values()):
                with suppress(Refused, Unavailable):
                    await self.route(router)
            await asyncio.sleep(0.02)

    async def write(self, *arguments):
        while True:
            try:
                with suppress(Refused):
                    return await self.api.call(*arguments)
                return None
            except Unavailable:
                await asyncio.sleep(0.5)

    async def kubelet(self, key, pod):
        """Runs the first container's command as a process. The images `missing` and `too-big` never start."""
        (namespace, name), container, ip = key, pod["spec"]["containers"][0], next(self.addresses)

        def ending():
            now = self.pods.objects.get(key)
            return not now or now["metadata"]["uid"] != pod["metadata"]["uid"] or "deletionTimestamp" in now["metadata"]

        async def tell(ready, **state):
            statuses = [
                {"name": container["name"], "image": "", "imageID": "", "restartCount": 0, "ready": ready} | state
            ]
            conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp(time.time())}]
            status = {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "startTime": started}
            body = {"status": status | {"conditions": conditions, "containerStatuses": statuses}}
            await self.write("patch", PODS, namespace, f"{name}/status", body)

        if container["image"] == "too-big":
            refused = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "no node has room",
            }
            return await self.write("patch", PODS, namespace, f"{name}/status", {"status": {"conditions": [refused]}})
        # Only a bound pod has a grace period.
        await self.write(
            "create", PODS, namespace, f"{name}/binding", {"metadata": {"name": name}, "target": {"name": "node"}}
        )
        started, process, ready = timestamp(time.time()), None, False
        if container["image"] == "missing" or "command" not in container:
            await tell(False, state={"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
        else:
            env = {each["name"]: each.get("value", ip) for each in container.get("env", ())} | {
                "POD_IP": ip,
                "POD_NAME": name,
                "POD_UID": pod["metadata"]["uid"],
            }
            command = [word.replace("$(POD_IP)", ip) for word in container["command"] + container.get("args", [])]
            self.processes.add(process := await asyncio.create_subprocess_exec(*command, env=os.environ | env))
        while not ending():
            if process and process.returncode is not None:
                ended = {"terminated": {"exitCode": process.returncode, "reason": "Error"}}
                await tell(False, state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState=ended)
                process = None
            elif process and not ready:
                with suppress(OSError):
                    # One with no port is ready once it runs.
                    for port in container.get("ports", ())[:1]:
                        (await asyncio.open_connection(ip, port["containerPort"]))[1].close()
                    await tell(ready := True, state={"running": {}})
            await asyncio.sleep(0.2 if ready else 0.03)
        if process and process.returncode is None:
            await asyncio.sleep(container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0))
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), pod["spec"]["terminationGracePeriodSeconds"])
            with suppress(ProcessLookupError):
                process.kill()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        return await self.write("delete", PODS, namespace, name, options)

    async def listen_for_services(self):
        """Like kube-proxy, it gives each new connection to a ready endpoint."""
        wanted = {
            (service["spec"]["clusterIP"], port["port"]): (key, port.get("name", ""))
            for key, service in self.services.objects.items()
            for port in service["spec"].get("ports", ())
            if key != ("default", "kubernetes") and service["spec"].get("clusterIP", "None") != "None"
        }
        for address in self.listeners.keys() - wanted:
            self.listeners.pop(address).close()
        for address in wanted.keys() - self.listeners:
            with suppress(OSError):
                self.listeners[address] = await asyncio.start_server(partial(self.proxy, *wanted[address]), *address)

    async def proxy(self, service, port_name, reader, writer):
        endpoints = [
            (endpoint["addresses"][0], port["port"])
            for found in map(self.slices.objects.get, self.slices.index.get(("of", *service), ()))
            for port in found.get("ports") or ()
            for endpoint in found.get("endpoints") or ()
            if port.get("name", "") == port_name and endpoint.get("conditions", {}).get("ready", True)
        ]

        async def pipe(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)
                    await sink.drain()
            sink.close()

        with suppress(OSError, IndexError):
            back_reader, back_writer = await asyncio.open_connection(*random.choice(endpoints))
            await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))
        writer.close()

    async def route(self, router):
        """Points a revision's public Service at its pods or at the activator."""
        namespace, name = key = router["metadata"]["namespace"], router["metadata"]["name"]
        ready = sorted(
            pod["status"]["podIP"]
            for (where, _), pod in self.pods.objects.items()
            if (where, pod["metadata"].get("labels", {}).get("serving.knative.dev/revision")) == key
            and "deletionTimestamp" not in pod["metadata"]
            and any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
        )
        proxy = router["spec"]["mode"] == "Proxy" or not ready
        endpoints = [{"addresses": [ip], "conditions": {"ready": True}} for ip in ([ACTIVATOR_IP] if proxy else ready)]
        owner = reference(router | {"apiVersion": SERVERLESS_SERVICES.api_version, "kind": "ServerlessService"})
        metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}, "ownerReferences": [owner]}
        if key not in self.services.objects:
            await self.api.call(
                "create",
                SERVICES,
                namespace,
                "",
                {"metadata": metadata, "spec": {"ports": [{"name": "http", "port": 80}]}},
            )
        if key not in self.slices.objects:
            body = {"metadata": metadata, "addressType": "IPv4", "ports": [{"name": "http", "port": QUEUE_PORT}]}
            await self.api.call("create", SLICES.kind, namespace, "", body | {"endpoints": endpoints})
        elif self.slices.objects[key]["endpoints"] != endpoints:
            await self.api.call("patch", SLICES.kind, *key, {"endpoints": endpoints})
        conditions = {"Ready": "True" if ready else "Unknown", "ActivatorEndpointsPopulated": str(proxy)}
        status = {
            "observedGeneration": router["metadata"]["generation"],
            "serviceName": name,
            "privateServiceName": f"{name}-private",
            "conditions": [{"type": kind, "status": value} for kind, value in conditions.items()],
        }
        if router.get("status") != status:
            await self.api.call("patch", SERVERLESS_SERVICES, namespace, f"{name}/status", {"status": status})


async def main(kubeconfig, network):
    await (api := Api(1000, time.time, read_only=False)).open(kubeconfig)
    node = Node(api, network)

    def stop():
        for process in node.processes:
            with suppress(ProcessLookupError):
                process.kill()
        os._exit(0)

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
    try:
        await node.run()
    finally:
        stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
