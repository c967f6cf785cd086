"""Answers Knative's conformance cases: one JSON object a line, on stdin and stdout.

It only translates names. Every answer comes from the code that runs in production.
"""

import base64
import json
import sys
from types import SimpleNamespace

from msgspec.structs import asdict, replace

from tidebook.domain.autoscaler import sampling, scaler, setting_keys
from tidebook.domain.autoscaler.events import ShownStatus
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.infra.knative import stats
from tidebook.infra.knative.status import status_of

KNATIVE = setting_keys.parse({"policy": "knative"})
PHASES = {"Unknown": Phase.ACTIVATING, "True": Phase.ACTIVE, "False": Phase.INACTIVE}
ROUTES = {"missing": "missing", "unnamed": "missing", "not_ready": "pending", "ready": "ready"}
LOADS = {
    "concurrency": "average_concurrent_requests",
    "proxied_concurrency": "average_proxied_concurrent_requests",
    "rps": "request_count",
    "proxied_rps": "proxied_request_count",
}
STAT = LOADS | {"pod": "pod_name", "uptime_s": "process_uptime", "timestamp": "timestamp"}


def to_settings(given):
    fields = {key: value for key, value in given.items() if key in KNATIVE.__struct_fields__}
    fields |= {key: int(fields[key]) for key in ("stable_window", "panic_window") if key in fields}
    if "reachability" in given:
        fields["reachable"] = given["reachability"] != "Unreachable"
    return replace(KNATIVE, **fields)


def from_stat(stat):
    return stat and {theirs: getattr(stat, ours) for ours, theirs in STAT.items()}


def decider(case):
    workload = SimpleNamespace(settings=to_settings(case["spec"]), ready=case["ready_pods"], desired=-1)
    policy = policy_named("knative").start(workload, case["start"])
    ticks = []
    for step in case["steps"]:
        now = step["at"]
        if step["op"] == "stat":
            loads = {ours: step[theirs] for ours, theirs in LOADS.items()}
            at, gateway = step.get("timestamp", now), step["source"] == "activator"
            policy.record(Sample(workload="", at=at, source=step["source"], gateway=gateway, **loads), workload, now)
        elif step["op"] == "pods":
            workload.ready = step["ready_pods"]
        elif step["op"] == "spec":
            workload.settings = to_settings(step["spec"])
            policy.reconfigure(workload, now)
        elif advice := policy.advise(workload, now):
            ticks.append(
                {
                    "valid": True,
                    "desired_pods": advice.desired,
                    "excess_burst_capacity": advice.excess_burst,
                    "in_panic": advice.panic,
                    "observed_stable": advice.observed_stable,
                    "observed_panic": advice.observed_panic,
                }
            )
        else:
            ticks.append({"valid": False})
    return {"ticks": ticks}


def to_facts(case, **more):
    return scaler.ScalerInput(
        desired=case["desired_scale"],
        replicas=1 if case["current_scale"] is None else case["current_scale"],
        phase=PHASES[case["active"]],
        age=case["active_age"],
        initialized=case["scale_target_initialized"],
        mode=case["sks_mode"],
        proxy_for=case["proxy_for"] or 0.0,
        probe_ok=case["probe"] == "activator",
        **more,
    )


def from_scaling(scaling):
    return {
        "scale": scaling.want,
        "patched_to": scaling.write,
        "requeue_after": scaling.recheck_in,
        "probed": scaling.probed,
        "async_probe": scaling.needs_probe,
    }


def scale(case):
    return from_scaling(scaler.apply_bounds_and_lifecycle(to_settings(case), to_facts(case)).scaling)


def status(case):
    settings = to_settings(case)
    facts = to_facts(
        case,
        ready=case["ready_pods"],
        excess_burst=case["excess_burst_capacity"],
        route=ROUTES[case["sks_state"]],
    )
    review = scaler.apply_bounds_and_lifecycle(settings, facts)
    phase, reason = review.phase or (facts.phase, case["active_reason"])
    shown_status = ShownStatus(
        phase, reason, review.initialized, review.shown_scale(case["status_desired_scale"]), "", False
    )
    names = {} if facts.route == "missing" else {"serviceName": "public", "privateServiceName": "private"}
    ready = [{"type": "Ready", "status": str(facts.route == "ready")}]
    router = {
        "metadata": {"generation": 1},
        "spec": {"mode": facts.mode, "numActivators": case["sks_num_activators"]},
        "status": names | {"observedGeneration": 1, "conditions": ready},
    }
    wanted = {"mode": review.mode, "numActivators": review.activators}
    fields, conditions = status_of(shown_status, facts.ready, {}, router, wanted)
    active, initialized, sks_ready, overall = conditions
    changed = (active["status"], active.get("reason", "")) != (case["active"], case["active_reason"])
    return from_scaling(review.scaling) | {
        "active": active["status"],
        "active_reason": active.get("reason", ""),
        "active_age": 0 if changed else case["active_age"],
        "scale_target_initialized": initialized["status"] == "True",
        "sks_ready": sks_ready["status"],
        "ready": overall["status"],
        "status_desired_scale": fields["desiredScale"],
        "status_actual_scale": fields["actualScale"],
        "sks_mode": review.mode,
        "sks_num_activators": review.activators,
        "scraped": None if facts.route == "missing" else settings.scraped,
    }


def settings(case):
    try:
        config = setting_keys.read_config(case["config"])
    except BadInput:
        return {"rejected": "config"}
    try:
        annotations = setting_keys.knative_annotations(case["annotations"])
        ours = {"policy": "knative", "container-concurrency": str(case["container_concurrency"])}
        return {"rejected": None} | asdict(setting_keys.resolve(config, annotations, ours))
    except BadInput:
        return {"rejected": "annotations"}


def sample_size(case):
    return {"sample_size": sampling.sample_size(case["population"])}


def stat_average(case):
    sampled = [sampling.Stat(**{ours: stat[theirs] for ours, theirs in STAT.items()}) for stat in case["stats"]]
    return from_stat(sampling.extrapolate(sampled, case["population"]))


def wire(case):
    data = base64.b64decode(case["base64"])
    try:
        if case["message"] == "Stat":
            return {"malformed": False, "stat": from_stat(stats.decode_stat(data))}
        messages = [entry._asdict() | {"stat": from_stat(entry.stat)} for entry in stats.decode_batch(data)]
        return {"malformed": False, "messages": messages}
    except ValueError:
        return {"malformed": True}


KINDS = {
    "decider": decider,
    "scaler": scale,
    "status": status,
    "settings": settings,
    "sample_size": sample_size,
    "stat_average": stat_average,
    "wire": wire,
}

if __name__ == "__main__":
    for line in sys.stdin:
        case = json.loads(line)
        print(json.dumps({"id": case["id"], "answer": KINDS[case["kind"]](case["input"])}))
