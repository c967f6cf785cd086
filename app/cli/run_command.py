"""`tidebook run`: its flags, and which of them go together."""

import os
import re
import sys
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from tidebook.app.cli.flags import option, with_flag_groups
from tidebook.app.cli.gateway_options import GatewayFlags
from tidebook.app.cli.hpa_options import HpaFlags
from tidebook.app.cli.log_commands import parse_ages
from tidebook.app.cli.options import DEFAULT_DB, Db, Kafka
from tidebook.domain.errors import BadInput, did_you_mean

if TYPE_CHECKING:
    from tidebook.app.service.options import CollectorOptions

app = typer.Typer()


@app.command()
@with_flag_groups
def run(
    *,
    config: Annotated[Path | None, option("FILE", "Local workloads. tidebook.yaml, unless a cluster is used.")] = None,
    role: Annotated[list[str] | None, option("ROLE", "Run only these roles. Repeat, or use commas.", "--role")] = None,
    db: Db = DEFAULT_DB,
    kafka: Kafka = None,
    kubernetes: Annotated[bool, Option("--kubernetes", help="Serve Tidebook's PodAutoscaler resources.")] = False,
    knative: Annotated[
        Literal["class", "replace"] | None,
        Option(help="Serve Knative revisions of our class, or of Knative's own too."),
    ] = None,
    fission: Annotated[bool, Option("--fission", help="Keep Fission's warm pools, in place of its executor.")] = False,
    shadow: Annotated[
        bool, Option("--shadow", help="Record a cluster's HPAs and other autoscalers, and change nothing.")
    ] = False,
    hpa_controller: HpaFlags,
    kubeconfig: Annotated[
        str | None, option("FILE", "KUBECONFIG, the pod's account or ~/.kube/config.", "--kubeconfig")
    ] = None,
    namespace: Annotated[str | None, option("NAME", "Watch only this namespace.")] = None,
    defaults: Annotated[
        list[str] | None, option("KEY=VALUE", "A default setting for a cluster's workloads.", "--set")
    ] = None,
    sources: Annotated[Path | None, option("FILE", "The `sources` that a cluster's signals can name.")] = None,
    gateway_service: Annotated[
        str, option("NAMESPACE/NAME", "The Service of the gateways.")
    ] = "tidebook/tidebook-gateway",
    gateway: GatewayFlags,
    collector_listen: Annotated[
        str | None, option("HOST:PORT", "Run no gateway, and take the reports of separate ones here.")
    ] = None,
    report_to: Annotated[
        str | None, option("HOST:PORT", "Run only a gateway, which reports to that --collector-listen.")
    ] = None,
    gateway_secret: Annotated[Path | None, option("FILE", "The secret that gateways show the collector.")] = None,
    stats_listen: Annotated[str, option("HOST:PORT", "Where Knative's activators report.")] = "127.0.0.1:8080",
    stats_from: Annotated[
        list[str] | None, option("CIDR", "Also take such reports from here, as from a mesh's sidecar.")
    ] = None,
    executor_listen: Annotated[str, option("HOST:PORT", "Where Fission's router calls.")] = "127.0.0.1:8888",
    advertise: Annotated[
        str | None, option("HOST", "Where other processes reach --executor-listen.", envvar="TIDEBOOK_ADVERTISE")
    ] = None,
    pass_stats_to: Annotated[str | None, option("URL", "ws:// address of Knative's own autoscaler.")] = None,
    knative_namespace: Annotated[str, option("NAME", "Where Knative's ConfigMaps are.")] = "knative-serving",
    cluster_domain: Annotated[str, option("NAME", "The end of a Service's full name.")] = "cluster.local",
    api_rate: Annotated[float, Option(metavar="N", min=1, help="Writes a second to the Kubernetes API.")] = 50,
    scrape_through_api: Annotated[
        bool, Option("--scrape-through-api", help="For a shadow outside the cluster, which cannot reach pods.")
    ] = False,
    admin: Annotated[
        str | None, option("HOST:PORT", "For the dashboard, API, health and metrics. 127.0.0.1:9091 if free.")
    ] = None,
    instance: Annotated[
        str | None, option("NAME", "This process's lasting, unique name.", envvar="TIDEBOOK_INSTANCE")
    ] = None,
    keep_samples: Annotated[
        str | None, option("AGE", "Drop older samples. 7d, or `forever`.", envvar="TIDEBOOK_KEEP_SAMPLES")
    ] = None,
    keep_events: Annotated[
        str | None, option("AGE", "Drop older events. 90d, or `forever`.", envvar="TIDEBOOK_KEEP_EVENTS")
    ] = None,
    json_logs: Annotated[bool | None, Option("--json-logs/--text-logs", help="JSON, unless to a terminal.")] = None,
) -> None:
    """Scale workloads, until stopped."""
    import uvloop

    from tidebook.app.config.address import Address
    from tidebook.app.config.file import load, load_sources
    from tidebook.app.config.kafka_settings import kafka_settings
    from tidebook.app.config.workloads import Config
    from tidebook.app.service import process
    from tidebook.app.service.diagnostics import configure_logging
    from tidebook.app.service.options import LOG_ROLES, Options, roles_for
    from tidebook.app.service.reload import ConfigFile, SourcesFile
    from tidebook.consumers.compactor import DEFAULT_AGES
    from tidebook.infra.fission import settings as fission_settings
    from tidebook.infra.kubernetes.plan import ClusterSettings
    from tidebook.infra.runtime.plugins import load_policies
    from tidebook.infra.store.database import Database

    load_policies()
    ages = parse_ages(keep_samples, keep_events, DEFAULT_AGES)
    in_cluster = kubernetes or shadow or fission or bool(knative)
    _refuse_if(config and in_cluster, "--config is for local processes. A cluster's workloads come from its resources.")
    _refuse_if(sources and not in_cluster, "--sources is for a cluster. Local sources go in tidebook.yaml.")
    _refuse_if(
        (kubeconfig or namespace or defaults) and not in_cluster,
        "That flag needs --kubernetes, --knative, --fission or --shadow.",
    )
    _refuse_if(scrape_through_api and not shadow, "--scrape-through-api is only for --shadow.")
    _refuse_if(hpa_controller.settings() and not shadow, "The flags that begin with --hpa- are only for --shadow.")
    _refuse_if(shadow and fission, "Fission's pools cannot be shadowed.")
    # A shadow must not join the groups of a live Tidebook just because the shell names its brokers.
    if shadow and kafka == os.environ.get("TIDEBOOK_KAFKA"):
        kafka = None
    _refuse_if(shadow and kafka, "A shadow runs in one process, without --kafka.")
    _refuse_if(not re.fullmatch(r"[\w.-]+/[\w.-]+", gateway_service), "--gateway-service must be NAMESPACE/NAME.")
    _refuse_if(pass_stats_to and not re.match("wss?://.", pass_stats_to), "--pass-stats-to must begin with ws://.")

    _refuse_if(
        (collector_listen or report_to) and (shadow or not kubernetes),
        "--collector-listen and --report-to need --kubernetes, and are not for a shadow.",
    )
    _refuse_if(
        report_to and (collector_listen or knative or fission or kafka),
        "--report-to runs only a gateway, so it cannot go with --collector-listen, --knative, --fission or --kafka.",
    )

    has_gateways = kubernetes or not in_cluster
    possible = roles_for(has_gateways, bool(knative), fission, shadow, collector=bool(collector_listen))
    if report_to:
        possible = ("gateway",)
    roles = _choose_roles(role, possible, has_kafka=bool(kafka))

    platform: Config | ClusterSettings | None
    file: ConfigFile | SourcesFile | None = None
    if set(roles) <= set(LOG_ROLES):
        platform = None
    elif not in_cluster:
        path = config or Path("tidebook.yaml")
        platform = load(path)
        has_gateway = bool(role) or platform.needs_gateway
        if not has_gateway:
            roles.remove("gateway")
        file = ConfigFile(path, platform, has_gateway, gateway.proxy)
    else:
        file = SourcesFile(sources) if sources else None
        # With neither --kubernetes nor --knative, a shadow watches both kinds of resource, beside the HPAs.
        shadows_both = shadow and not (kubernetes or knative)
        platform = ClusterSettings(
            kubeconfig=kubeconfig,
            namespace=namespace,
            plain=kubernetes or shadows_both,
            knative="replace" if shadows_both else knative,
            knative_namespace=knative_namespace,
            fission=fission_settings.read(os.environ) if fission else None,
            cluster_domain=cluster_domain,
            gateway_service=gateway_service,
            gateway="gateway" in roles,
            h2c=gateway.proxy == "haproxy",
            slices_only=bool(report_to),
            api_rate=api_rate,
            shadow=shadow,
            hpa_controller=hpa_controller.settings(),
            scrape_through_api=scrape_through_api,
            defaults=_settings(defaults or []),
            sources=load_sources(sources) if sources else {},
        )
    executor = Address.parse("--executor-listen", executor_listen)
    _refuse_if(
        kafka and "pools" in roles and not advertise and executor != executor.reachable,
        f"--executor-listen is {executor}, so --advertise must say where other processes reach this one.",
    )
    options = Options(
        roles=roles,
        database=Database(db),
        platform=platform,
        kafka=kafka_settings(kafka, os.environ) if kafka else None,
        admin=Address.parse("--admin", admin) if admin else None,
        gateway=gateway.options(platform if isinstance(platform, Config) else None),
        stats=Address.parse("--stats-listen", stats_listen),
        pools=executor,
        collector=_collector("--collector-listen", collector_listen, gateway_secret),
        report_to=_collector("--report-to", report_to, gateway_secret),
        stats_from=tuple(map(_network, stats_from or [])),
        advertise=advertise,
        pass_stats_to=pass_stats_to,
        instance=instance,
        ages=ages,
    )
    if json_logs is None:
        json_logs = not sys.stderr.isatty()
    configure_logging(json_logs)
    uvloop.run(process.run(options, file))


def _choose_roles(flags: list[str] | None, possible: tuple[str, ...], has_kafka: bool) -> list[str]:
    """The roles that the --role flags name, or else all that are possible."""
    names = ",".join(flags or possible).split(",")
    roles = list(dict.fromkeys(name.strip() for name in names))
    for name in roles:
        _refuse_if(
            name not in possible,
            f"--role is {name!r}, but must be one of {', '.join(possible)}.{did_you_mean(name, possible)}",
        )
    _refuse_if(
        not has_kafka and set(roles) != set(possible),
        "--role needs --kafka: without it, the roles can only talk within one process. A gateway can use --report-to.",
    )
    return roles


def _collector(flag: str, address: str | None, secret_file: Path | None) -> "CollectorOptions | None":
    from tidebook.app.config.address import Address
    from tidebook.app.service.options import CollectorOptions

    if address is None:
        return None
    if secret_file is None:
        raise BadInput(f"{flag} needs --gateway-secret: a file that the gateways and the collector both have.")
    return CollectorOptions(Address.parse(flag, address), secret_file)


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise BadInput(f"--stats-from is {text!r}, but must be an IP address or a range like 10.0.0.0/8.") from None


def _refuse_if(wrong: object, message: str) -> None:
    if wrong:
        raise BadInput(message)


def _settings(pairs: list[str]) -> dict[str, str]:
    from tidebook.domain.autoscaler import setting_keys
    from tidebook.domain.autoscaler.registry import policy_named

    settings = setting_keys.read_pairs("--set", pairs)
    setting_keys.check_each(settings)
    policy_named(settings.get("policy", "standard"))
    return settings
