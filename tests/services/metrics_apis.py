"""A stand-in for metrics-server and for an adapter of custom and external metrics, to run behind the API server.

python metrics_apis.py KUBECONFIG PORT NODE_PID

A pod's usage is measured from its process. All else comes from feed.json, which is read for each request. In it, the
name of a pod or an object may be a pattern, and an entry with `age` is that many seconds old.

    usage     {"NAMESPACE/POD": {"containers": {"NAME": {"cpu": "250m"}}, "window": 1}}; null hides the pod
    custom    {"NAMESPACE/RESOURCE/NAME/METRIC": {"value": "3", "labels": {}}}
    external  {"NAMESPACE/METRIC": [{"value": "1500m", "labels": {}}]}
    hang      ["GROUP"], whose requests for metrics get no answer for as long as it is listed
    fail      {"GROUP": "the message of its error"}
"""

import asyncio
import json
import ssl
import sys
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import psutil
from aiohttp import web

from tidebook.infra.kubernetes import pods, selectors
from tidebook.infra.kubernetes.api import Api
from tidebook.infra.kubernetes.plan import timestamp

RESOURCE, CUSTOM, EXTERNAL = "metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"
APIS = (RESOURCE, "v1beta1"), (CUSTOM, "v1beta1"), (CUSTOM, "v1beta2"), (EXTERNAL, "v1beta1")
RESOLUTION_S = 5


def fed(section):
    return json.loads(Path("feed.json").read_text()).get(section, {})


def failure(code, reason, message):
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return web.json_response(status | {"reason": reason, "message": message, "code": code}, status=code)


def listing(request, kind, items):
    version = "/".join(request.path.split("/")[2:4])
    return web.json_response({"kind": kind, "apiVersion": version, "metadata": {}, "items": items})


def taken(entry):
    return timestamp(entry.get("at") or time.time() - entry.get("age", 0))


def is_selected(entry, selector):
    return selectors.matches(entry.get("labels", {}), selectors.parse_selector(selector))


@web.middleware
async def troubles(request, handler):
    """Discovery goes on answering, as it does when an adapter's own source is in trouble."""
    parts = request.path.split("/")
    if len(parts) > 4 and parts[1] == "apis":
        print(request.path_qs, flush=True)
        while parts[2] in fed("hang"):
            await asyncio.sleep(0.1)
        if parts[2] in fed("fail"):
            return failure(500, "InternalError", fed("fail")[parts[2]])
    return await handler(request)


async def discovery(request):
    group, version = request.match_info["group"], request.match_info["version"]
    if (group, version) not in APIS:
        raise web.HTTPNotFound
    if group == RESOURCE:
        names, kind, verbs = ["pods"], "PodMetrics", ["get", "list"]
    elif group == CUSTOM:
        names, kind, verbs = {"/".join(key.split("/")[1::2]) for key in fed("custom")}, "MetricValueList", ["get"]
    else:
        names, kind, verbs = {key.split("/")[1] for key in fed("external")}, "ExternalMetricValueList", ["get"]
    shared = {"singularName": "", "namespaced": True, "kind": kind, "verbs": verbs}
    resources = [{"name": name} | shared for name in sorted(names)]
    body = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{group}/{version}"}
    return web.json_response(body | {"resources": resources})


async def external(request):
    metric = request.match_info["metric"]
    entries = fed("external").get(f"{request.match_info['namespace']}/{metric}")
    if entries is None:
        return failure(404, "NotFound", f"the server could not find the metric {metric}")
    items = [
        {"metricName": metric, "metricLabels": each.get("labels"), "timestamp": taken(each), "value": each["value"]}
        for each in entries
        if is_selected(each, request.query.get("labelSelector", ""))
    ]
    return listing(request, "ExternalMetricValueList", items)


class StandIn:
    def __init__(self, api, node):
        self.api, self.node = api, node
        # By the pod's UID.
        self.measured = {}

    async def measure(self):
        """As with metrics-server, a pod has no usage until it has been seen twice."""
        before = {}
        while True:
            seen, measured = {}, {}
            for process in self.node.children() if self.node.is_running() else ():
                with suppress(psutil.Error, KeyError):
                    uid = process.environ()["POD_UID"]
                    at, cpu_s = seen[uid] = time.time(), sum(process.cpu_times()[:4])
                    window_s = at - before[uid][0]
                    cpu = f"{(cpu_s - before[uid][1]) / window_s * 1e9:.0f}n"
                    usage = {"cpu": cpu, "memory": f"{process.memory_info().rss // 1024}Ki"}
                    measured[uid] = {"at": at, "window": round(window_s, 3), "usage": usage}
            before, self.measured = seen, measured
            await asyncio.sleep(RESOLUTION_S)

    async def pods(self, request):
        where, selector = request.match_info.get("namespace"), request.query.get("labelSelector")
        found = await self.api.call("list", pods.PODS.kind, where, labelSelector=selector)
        return [pod for pod in found["items"] if pod["status"].get("phase") == "Running"]

    async def usage(self, request):
        items, given = [], fed("usage")
        for pod in await self.pods(request):
            metadata = pod["metadata"]
            name = f"{metadata['namespace']}/{metadata['name']}"
            entries = (entry for pattern, entry in given.items() if fnmatchcase(name, pattern))
            if entry := next(entries, self.measured.get(metadata["uid"])):
                containers = entry.get("containers") or {pod["spec"]["containers"][0]["name"]: entry["usage"]}
                item = {"metadata": {key: metadata.get(key) for key in ("name", "namespace", "labels")}}
                item |= {"timestamp": taken(entry), "window": f"{entry.get('window', 1)}s"}
                items.append(item | {"containers": [{"name": key, "usage": use} for key, use in containers.items()]})
        if "pod" not in request.match_info:
            return listing(request, "PodMetricsList", items)
        for item in items:
            if item["metadata"]["name"] == request.match_info["pod"]:
                return web.json_response({"kind": "PodMetrics", "apiVersion": f"{RESOURCE}/v1beta1"} | item)
        return failure(404, "NotFound", f'podmetrics.{RESOURCE} "{request.match_info["pod"]}" not found')

    async def custom(self, request):
        namespace, metric = request.match_info["namespace"], request.match_info["metric"]
        resource = request.match_info.get("resource", "namespaces")
        name = request.match_info.get("name", namespace)
        known = {
            key.split("/")[2]: entry
            for key, entry in fed("custom").items()
            if fnmatchcase(key, f"{namespace}/{resource}/*/{metric}")
        }
        names = [pod["metadata"]["name"] for pod in await self.pods(request)] if name == "*" else [name]
        items = []
        for each in names:
            entry = next((entry for pattern, entry in known.items() if fnmatchcase(each, pattern)), None)
            if entry and is_selected(entry, request.query.get("metricLabelSelector", "")):
                kind = resource.partition(".")[0].removesuffix("s").title()
                item = {"describedObject": {"kind": kind, "namespace": namespace, "name": each, "apiVersion": "/v1"}}
                if request.match_info["version"] == "v1beta1":
                    item |= {"metricName": metric, "selector": None}
                else:
                    item["metric"] = {"name": metric, "selector": None}
                items.append(item | {"timestamp": taken(entry), "value": entry["value"]})
        if not (items or (known and name == "*")):
            return failure(404, "NotFound", f"the server could not find the metric {metric} for {resource}")
        return listing(request, "MetricValueList", items)


async def main(kubeconfig, port, node_pid):
    await (api := Api(1000, time.time, read_only=True)).open(kubeconfig)
    stand_in = StandIn(api, psutil.Process(int(node_pid)))
    app = web.Application(middlewares=[troubles])
    for path, handler in {
        "{group}/{version}": discovery,
        RESOURCE + "/v1beta1/pods": stand_in.usage,
        RESOURCE + "/v1beta1/namespaces/{namespace}/pods": stand_in.usage,
        RESOURCE + "/v1beta1/namespaces/{namespace}/pods/{pod}": stand_in.usage,
        CUSTOM + "/{version}/namespaces/{namespace}/metrics/{metric}": stand_in.custom,
        CUSTOM + "/{version}/namespaces/{namespace}/{resource}/{name}/{metric}": stand_in.custom,
        EXTERNAL + "/v1beta1/namespaces/{namespace}/{metric}": external,
    }.items():
        app.router.add_get(f"/apis/{path}", handler)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("certificate.pem", "key.pem")
    await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=tls).start()
    Path("listening").touch()
    await stand_in.measure()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
