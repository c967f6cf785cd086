"""KEDA's triggers as signals. A key of a trigger that is not handled here is an obstacle, never passed over."""

from collections.abc import Collection

from yarl import URL

from tidebook.app.convert.draft import Need, source_name
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, count, number, one_of
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa import meaning
from tidebook.infra.hpa.manifests import Trigger
from tidebook.infra.kubernetes.api import Object

_THRESHOLD = number("above 0", lambda value: value > 0)
_ACTIVATION = number("of 0 or more", lambda value: value >= 0)
_SASL = {"plaintext": "PLAIN", "scram_sha256": "SCRAM-SHA-256", "scram_sha512": "SCRAM-SHA-512"}
# Each changes the lag that KEDA reports, if it is on.
_KAFKA_SWITCHES = (
    *("allowIdleConsumers", "excludePersistentLag", "limitToPartitionsWithLag", "ensureEvenDistributionOfPartitions"),
    "scaleToZeroOnInvalidOffset",
)
_SECRET_WORDS = "auth", "token", "key", "secret", "cookie"


def metadata(trigger: Trigger, needed: Collection[str], optional: Collection[str]) -> dict[str, str]:
    given = {key: text.strip() for key, text in trigger.metadata.items()}
    for key in given:
        if key.endswith("FromEnv"):
            raise BadInput(f"{key} takes a value from the pod's environment. Write the value itself.")
    if unknown := [key for key in given if key not in (*needed, *optional)]:
        raise BadInput(f"Tidebook has nothing for {', '.join(unknown)}.")
    if missing := [key for key in needed if not given.get(key)]:
        raise BadInput(f"it needs {', '.join(missing)}.")
    return given


def resource(trigger: Trigger) -> Signal:
    given = metadata(trigger, ["value"], ["type", "containerName"])
    kind = one_of("Utilization", "AverageValue").read("metricType", trigger.metric_type or given.get("type", ""))
    percent = kind == "Utilization"
    return Signal(
        name=trigger.name or trigger.type,
        kind="cpu" if trigger.type == "cpu" else "memory",
        target=count(1).read("value", given["value"]) if percent else meaning.amount("value", given["value"]),
        percent=percent,
        container=given.get("containerName", ""),
    )


def prometheus(trigger: Trigger, namespace: str) -> tuple[Signal, Need]:
    optional = "activationThreshold", "ignoreNullValues", "customHeaders", "authModes", "unsafeSsl", "timeout"
    # KEDA itself no longer reads metricName.
    given = metadata(trigger, ["serverAddress", "query", "threshold"], [*optional, "metricName"])
    signal = Signal(
        name=trigger.name or given.get("metricName") or "query",
        kind="query",
        query=given["query"],
        target=_THRESHOLD.read("threshold", given["threshold"]),
        activation=_ACTIVATION.read("activationThreshold", given.get("activationThreshold", "0")),
        empty_is_zero=BOOLEAN.read("ignoreNullValues", given.get("ignoreNullValues", "true")),
        per_pod=one_of("AverageValue", "Value", "").read("metricType", trigger.metric_type) == "Value",
    )
    try:
        url = URL(given["serverAddress"])
    except ValueError:
        url = URL()
    if not url.host:
        raise BadInput("serverAddress is not a URL, such as http://prometheus:9090.")
    entry: Object = {"prometheus": str(url.with_user(None)).rstrip("/")}
    lacks = _credentials(trigger, namespace)
    lacks += ["the username and password-file that were in its URL"] if url.user else []
    lacks += ["a ca-file, as Tidebook checks certificates"] if _is_on(given, "unsafeSsl") else []
    for header in filter(None, given.get("customHeaders", "").split(",")):
        name, _, value = map(str.strip, header.partition("="))
        if any(word in name.lower() for word in _SECRET_WORDS):
            lacks.append(f"the header {name}, under header-files")
        else:
            entry.setdefault("headers", {})[name] = value
    return signal, Need(source_name("prometheus", url.host), entry, "; ".join(lacks))


def kafka(trigger: Trigger, namespace: str) -> tuple[Signal, Need]:
    optional = "lagThreshold", "activationLagThreshold", "offsetResetPolicy", "tls", "sasl", "unsafeSsl", "version"
    given = metadata(
        trigger, ["bootstrapServers", "consumerGroup"], [*optional, *_KAFKA_SWITCHES, "topic", "fullMetadata"]
    )
    if switches := [key for key in _KAFKA_SWITCHES if _is_on(given, key)]:
        raise BadInput(f"Tidebook has nothing for {', '.join(switches)}.")
    if not given.get("topic"):
        raise BadInput("it has no topic, and so follows whichever the group reads. Name them, one in each trigger.")
    one_of("AverageValue", "").read("metricType", trigger.metric_type)
    signal = Signal(
        name=trigger.name or given["topic"],
        kind="lag",
        group=given["consumerGroup"],
        topics=(given["topic"],),
        target=count(1).read("lagThreshold", given.get("lagThreshold", "10")),
        activation=count().read("activationLagThreshold", given.get("activationLagThreshold", "0")),
        offset_reset=one_of("latest", "earliest").read("offsetResetPolicy", given.get("offsetResetPolicy", "latest")),
    )
    hosts = [host.strip() for host in given["bootstrapServers"].split(",")]
    entry: Object = {"kafka": ",".join(hosts)}
    lacks = _credentials(trigger, namespace)
    if one_of("enable", "disable").read("tls", given.get("tls", "disable")) == "enable":
        entry["tls"] = True
    if (sasl := one_of("none", *_SASL).read("sasl", given.get("sasl", "none"))) != "none":
        lacks.append(f"sasl: {_SASL[sasl]}, with a username and a password-file")
    lacks += ["a ca-file, as Tidebook checks certificates"] if _is_on(given, "unsafeSsl") else []
    return signal, Need(source_name("kafka", hosts[0].rpartition(":")[0]), entry, "; ".join(lacks))


def _is_on(given: dict[str, str], key: str) -> bool:
    return bool(BOOLEAN.read(key, given.get(key, "false")))


def _credentials(trigger: Trigger, namespace: str) -> list[str]:
    reference = trigger.authentication_ref
    if reference is None:
        return []
    kind = reference.kind or "TriggerAuthentication"
    where = f"{namespace}/" if namespace and not kind.startswith("Cluster") else ""
    return [f"the credentials of the {kind} {where}{reference.name}"]
