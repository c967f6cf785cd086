import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tidebook.app.cli.gateway_options import GatewayFlags
from tidebook.app.config.file import load
from tidebook.app.config.kafka_settings import kafka_settings
from tidebook.app.service.gateway_wiring import GatewayWiring
from tidebook.app.times import parse_time
from tidebook.domain.errors import BadInput

GOOD = "workloads:\n  web:\n    command: sh -c 'exit 0'\n"


@pytest.fixture
def read(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (path := tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return load(path)

    return write_and_load


def test_a_command_is_all_that_a_workload_needs(read):
    config = read(GOOD)

    (workload,) = config.workloads
    assert (str(config.listen), workload.name, "*" in workload.hosts) == ("127.0.0.1:8080", "default/web", True)
    assert (workload.settings.policy, workload.settings.target, workload.load_from) == ("standard", 70, "gateway")
    assert config.programs["default/web"].command == ("sh", "-c", "exit 0")


def test_a_workloads_settings_override_the_defaults_and_both_of_knatives_names_work(read):
    text = "defaults: {stable-window: 20s, target: 5, max-scale-limit: 9, max-scale: 9}\n"
    text += GOOD + "    settings: &shared {target: 010, max-scale-up-rate: 3}\n"
    text += "  api: {command: sh, settings: {<<: *shared, window: 30s}}\n"

    web, api = (workload.settings for workload in read(text).workloads)

    assert (web.total, web.stable_window, web.max_scale_up_rate, web.max_scale) == (10, 20, 3, 9)
    assert (api.total, api.stable_window) == (10, 30)


def test_a_path_may_begin_at_the_home_folder(read, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    assert read(GOOD + "state-directory: ~/pods\n").state_folder == tmp_path / "home/pods"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(read, encoding):
    assert read(GOOD.replace("\n", "\r\n"), encoding) == read(GOOD)


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("    settings: {windw: 10s}", ["workload web", "'windw' is not a setting", "'window'", "from 6s to 1h"]),
        ("    settings: {maxScale: 3}", ["Did you mean 'max-scale'?"]),
        ("    settings: {window: 5s}", ["window is '5s'", "from 6s to 1h"]),
        ("    settings: {window: 60}", ["with a unit"]),
        ("    settings: {target: .nan}", ["target is '.nan'", "0.01 or more"]),
        ("    settings: {metric: cpu}", ["one of concurrency, rps"]),
        ("    settings: {policy: standart}", ["Did you mean 'standard'?"]),
        ("    settings: {min-scale: 3, max-scale: 2}", ["min-scale is 3", "max-scale, which is 2"]),
        ("    settings: {initial-scale: 0}", ["allow-zero-initial-scale"]),
        ("    settings: {target: [1]}", ["target must be a single value"]),
        ("defaults: {windw: 10s}", ["defaults", "'window'"]),
        ("    target: 3", ["belongs under `settings:`"]),
        ("    host: a", ["Did you mean 'hosts'?"]),
        ("    hosts: ['http://a']", ["no scheme or port"]),
        ("    command: again", ["line 4", "'command' is given twice"]),
        ("\tsettings: {}", ["line 4", "not tabs"]),
        ("    metrics: {path: /m}", ["metrics.concurrency must name the series"]),
        ("    metrics: {concurrency: 'rate(x[1m])'}", ["is not a series"]),
        ("    executor: external", ["command has no use"]),
        ("  Api: {command: sh}", ["lower-case"]),
        ("  default/web: {command: sh}", ["already has that name"]),
        ("  api: {command: sh, hosts: [web.default]}", ["already has the host web.default"]),
        ("  api: {command: no-such-program}", ["workload api", "'no-such-program'"]),
        ("  api: {command: cd api && sh}", ["command has '&&'", "sh -c"]),
        ("  api: {command: sh server 2>&1}", ["command has '2>&1'"]),
        ("listen:\xa08080\ndefaults:", ["no-break spaces"]),
        ("  api:", ["needs a command"]),
        ("listen: localhost", ["HOST:PORT"]),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_remedy(read, addition, expected):
    with pytest.raises(BadInput) as refused:
        read(f"{GOOD}{addition}\n")

    for part in "my.yaml: ", *expected:
        assert part in str(refused.value)


NOW = 1_800_000_000.0  # 2027-01-15T08:00:00Z


@pytest.mark.parametrize(
    ("text", "before_now"),
    [
        ("now", 0),
        ("10m ago", 600),
        ("1h30m ago", 5400),
        ("2 Days ago", 172800),
        ("1799999990.5", 9.5),
        ("2027-01-15T07:59:00Z", 60),
        ("2027-01-15 09:00+02:00", 3600),
        ("2027-01-15", 8 * 3600),
        ("7:00", 3600),
        ("23:00:00", 9 * 3600),
        ("Yesterday 7:00", 25 * 3600),
        ("today 9:00", -3600),
        ("yesterday 23:00-10:00", 23 * 3600),
    ],
)
def test_times_as_people_type_them(text, before_now):
    assert parse_time("--at", text, NOW) == NOW - before_now


@pytest.mark.parametrize(
    "text", ["0001-01-01T00:00+10:00", "yesterday", "10m", "1800000000000", "01/02/2027", "25:00", ""]
)
def test_a_time_that_is_unclear_is_refused(text):
    with pytest.raises(BadInput, match="--at is"):
        parse_time("--at", text, NOW)


@pytest.mark.parametrize(
    ("hosts", "environment", "expected"),
    [
        ("kafka://broker:9092", {}, "HOST:PORT"),
        ("a:1", {"TIDEBOOK_KAFKA_SASL": "SCRAM"}, "SCRAM-SHA-512"),
        ("a:1", {"TIDEBOOK_KAFKA_SASL": "PLAIN"}, "TIDEBOOK_KAFKA_PASSWORD"),
    ],
)
def test_mistakes_in_kafkas_settings(hosts, environment, expected):
    with pytest.raises(BadInput, match=expected):
        kafka_settings(hosts, environment)


POOLED = "pools: {python: {command: sh}}\nfunctions:\n  hello: {pool: python, code: my.yaml%s}\n"


def test_a_function_needs_only_a_pool_and_its_code(read):
    config = read(POOLED % "")

    pool = config.pools["pool:default/python"]
    assert (pool.settings.min_size, pool.settings.max_size, pool.hosts["*"]) == (3, 3, "default/hello")
    assert (config.code["default/hello"].entry, pool.functions["default/hello"].max_pods) == ("my.main", 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POOLED % ", idle-timeout: 5", "function hello: idle-timeout is '5', but must be a duration"),
        (POOLED % ", requests_per_pod: 5", "Did you mean 'requests-per-pod'"),
        (POOLED.replace("pool: python", "pool: pyton") % "", "Did you mean 'default/python'"),
        (POOLED.replace("my.yaml", "gone.py") % "", "gone.py', which does not exist"),
        (POOLED.replace("sh}", "sh, min-size: 4, max-size: 2}") % "", "pool python: max-size is 2"),
        (POOLED % "" + "workloads: {hello: {command: sh}}", "default/hello already has the host hello.default"),
    ],
)
def test_a_bad_pool_or_function_is_refused_by_name(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


KEYS = "a: &a {" + ", ".join(f"k{number}: v" for number in range(2000)) + "}\n"
DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(KEYS + "b: {<<: [" + "*a, " * 1000 + "]}", "line 2: with its aliases and merges", id="merges"),
        pytest.param(DOUBLING, "more than 250,000 values", id="doubling"),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50}]", "4 MiB of text", id="text"),
        pytest.param("a: " + "[" * 60 + "]" * 60, "nested too deeply", id="depth"),
        pytest.param(GOOD + f"    directory: {'x' * 200_000}", "line 4: a value is longer", id="value"),
        pytest.param("a: &a [*a]", "no &a ends before it", id="cycle"),
        pytest.param(GOOD + "    hosts: [*]", "needs quotes", id="star"),
        pytest.param(GOOD + "".join(f"  w{n}: a\n" for n in range(10_000)), "at most 10,000", id="workloads"),
        pytest.param(GOOD + "    metrics: {concurrency: 'a{" + 'a="" ' * 60 + "!}'}", "is not a series", id="series"),
    ],
)
def test_a_file_that_would_take_long_to_read_is_refused_first(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_a_key_of_its_own_beats_a_merged_one_and_the_first_merged_beats_the_second(read):
    text = GOOD + "    env: {A: own, <<: [{A: first, B: first}, {B: second, C: second}]}\n"

    assert read(text).programs["default/web"].env == {"A": "own", "B": "first", "C": "second"}


@pytest.mark.parametrize("entry", ["{command: sh, metrics: external}", "{executor: external}"])
def test_load_that_another_system_sends_is_declared_as_such(read, entry):
    assert read(f"workloads: {{web: {entry}}}").workloads[0].load_from == "external"


def test_the_proxy_is_chosen_in_the_file_and_a_flag_wins(read, tmp_path):
    top = "proxy: haproxy\naccess-log: true\ntls: {listen: 8443, certificate: both.pem}\n"
    config = read(top + GOOD + "    protocol: h2c\n    hosts: ['*.Example.com']\n")

    proxy = GatewayFlags().options(config).proxy
    assert (proxy.name, proxy.access_log, proxy.tls.files.key) == ("haproxy", True, tmp_path / "both.pem")
    assert (config.workloads[0].protocol, config.workloads[0].hosts) == ("h2c", ("*.example.com",))
    assert GatewayFlags(proxy="haproxy").options(read(GOOD)).proxy.name == "haproxy"
    assert GatewayFlags().options(read(GOOD)).proxy.name == "builtin"


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (GOOD + "    protocol: h2c", {}, "default/web has `protocol: h2c`, which .* --proxy haproxy"),
        ("proxy: haproxy\n" + GOOD + "    protocol: h2c", {"proxy": "builtin"}, "the built-in proxy does not have"),
        ("tls: {listen: 8443, certificate: a.pem}\n" + GOOD, {}, "asked for TLS, which the built-in proxy"),
        (GOOD, {"access_log": True}, "asked for an access log"),
        (GOOD, {"haproxy_folder": Path("/run/haproxy")}, "needs --proxy haproxy"),
        (GOOD, {"proxy": "haproxy", "tls_listen": "8443"}, "TLS needs --tls-listen and --tls-certificate"),
        ("tls: {listen: 8443}\n" + GOOD, {}, "tls needs `listen` and `certificate`"),
        ("proxy: nginx\n" + GOOD, {}, "builtin"),
        (GOOD + "    hosts: ['a.*.com']", {}, r"\*\.DOMAIN"),
    ],
)
def test_what_the_proxy_cannot_do_is_refused_with_the_remedy(read, text, flags, expected):
    with pytest.raises(BadInput, match=expected):
        GatewayFlags(**flags).options(read(text))


def test_a_missing_haproxy_is_refused_with_how_to_install_it(read, monkeypatch):
    options = GatewayFlags(proxy="haproxy").options(read(GOOD))
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)

    with pytest.raises(BadInput, match="apt-get install haproxy"):
        GatewayWiring(options, AsyncExitStack())
