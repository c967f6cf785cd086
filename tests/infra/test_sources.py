"""The operator's sources, and what is refused before any signal is polled."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidebook.domain.autoscaler import signal_keys
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.errors import BadInput
from tidebook.infra.signals import promql
from tidebook.infra.signals.sources import KafkaSource, PrometheusSource, check_signals, read

FOLDER = Path("/etc/tidebook")
URL = {"prometheus": "https://metrics:9090"}
HOSTS = {"kafka": "broker:9092"}


def test_every_key_is_read_and_files_are_relative_to_the_folder():
    basic = {"username": "me", "password-file": "/secrets/password", "ca-file": "ca.pem"}
    headers = {"headers": {"X-Scope-OrgID": "shop"}, "header-files": {"X-Api-Key": "key"}}
    raw = {
        "metrics": {"prometheus": "https://mimir/prometheus/", "check-queries": "false"} | basic | headers,
        "thanos": URL | {"token-file": "token"},
        "orders": {"kafka": "a:1, [::1]:2", "sasl": "PLAIN", "cert-file": "c", "key-file": "k"} | basic,
        "public": HOSTS | {"tls": "true"},
        "plain": HOSTS,
    }

    files = {"username": "me", "password_file": Path("/secrets/password"), "ca_file": FOLDER / "ca.pem"}
    assert read(raw, FOLDER) == {
        "metrics": PrometheusSource(
            "https://mimir/prometheus",
            headers=(("X-Scope-OrgID", "shop"),),
            header_files=(("X-Api-Key", FOLDER / "key"),),
            check_queries=False,
            **files,
        ),
        "thanos": PrometheusSource("https://metrics:9090", token_file=FOLDER / "token"),
        "orders": KafkaSource(
            "a:1,[::1]:2", True, sasl="PLAIN", cert_file=FOLDER / "c", key_file=FOLDER / "k", **files
        ),
        "public": KafkaSource("broker:9092", tls=True),
        "plain": KafkaSource("broker:9092"),
    }
    assert read(None, FOLDER) == read("", FOLDER) == {}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("http://me:hunter2@metrics", "it must be a mapping"),
        ({}, "either `prometheus: URL` or `kafka: HOST:PORT`"),
        (URL | HOSTS, "either `prometheus: URL` or `kafka: HOST:PORT`"),
        ({"prometheus": "http://me:hunter2@metrics"}, "has a user or a password"),
        ({"prometheus": "http://metrics?key=hunter2"}, "no ? or #"),
        ({"prometheus": "metrics:9090"}, "must be a URL"),
        ({"prometheus": "http://metrics:hunter2"}, "must be a URL"),
        ({"prometheus": "http://metrics/api/v1/query"}, "end before /api/v1"),
        ({"prometheus": "http://metrics", "ca-file": "ca"}, "begin with https://"),
        (URL | {"password": "hunter2"}, "'password' is not a key here. Did you mean 'password-file'?"),
        (URL | {"tls": "true"}, "'tls' is not a key here"),
        (URL | {"username": "me"}, "both username and password-file"),
        (URL | {"username": "me:hunter2", "password-file": "p"}, "has a colon"),
        (URL | {"username": "me", "password-file": "p", "token-file": "t"}, "authorization twice"),
        (URL | {"headers": {"Authorization": "hunter2"}, "token-file": "t"}, "authorization twice"),
        (URL | {"headers": {"X-Key": "hunter2\nX-Other: 1"}}, "X-Key must be a single value"),
        (URL | {"headers": {"X-Key hunter2": ""}}, "the name of a header"),
        (URL | {"headers": ["X-Key: hunter2"]}, "headers must be a mapping"),
        (URL | {"token-file": ""}, "token-file must be a single value"),
        ({"kafka": "me:hunter2@broker:9092"}, "must be HOST:PORT"),
        ({"kafka": "broker:99999"}, "must be HOST:PORT"),
        (HOSTS | {"other:9092": ""}, "A value with a comma needs quotes"),
        (HOSTS | {"sasl": "PLAIN"}, "all three"),
        (HOSTS | {"sasl": "GSSAPI", "username": "me", "password-file": "p"}, "SCRAM-SHA-256"),
        (HOSTS | {"key-file": "k"}, "needs a cert-file"),
        (HOSTS | {"tls": "false", "ca-file": "ca"}, "tls is false"),
    ],
)
def test_a_bad_source_is_refused_by_name_and_no_secret_is_repeated(entry, message):
    with pytest.raises(BadInput) as refusal:
        read({"main": entry}, FOLDER)

    assert str(refusal.value).startswith("source main: ")
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def check(**signal):
    sources = read({"metrics": URL, "victoria": URL | {"check-queries": "false"}, "orders": HOSTS}, FOLDER)
    raw = {"load": {"target": 1} | signal}
    check_signals(signal_keys.add(parse({}), raw, serves=True, by_metric=False, in_cluster=True), sources)


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ({"source": "metric", "query": "up"}, "no prometheus source has that name. Did you mean 'metrics'?"),
        ({"source": "orders", "query": "up"}, "no prometheus source has that name"),
        ({"source": "metrics", "query": "sum(rate(a[1m])"}, "query is 'sum(rate(a[1m])', but it is not valid PromQL"),
        ({"source": "metrics", "query": "sum(rat(a[1m]))"}, "unknown function with name 'rat'"),
        ({"source": "metrics", "query": "(a[1m])"}, "it gives a range of values"),
        ({"source": "metrics", "query": "rate(a[1m])[5m:]"}, "it gives a range of values"),
        ({"source": "metrics", "query": "'up'"}, "it is a string"),
        ({"source": "metrics", "query": "# nothing"}, "not valid PromQL"),
        ({"source": "metrics", "query": "a offset NaN"}, "not valid PromQL"),
        ({"series": ["queue", 'queue{a=~"b"}']}, "is not a series"),
    ],
)
def test_a_signal_that_cannot_work_is_refused_by_name(signal, message):
    with pytest.raises(BadInput) as refusal:
        check(**signal)

    assert str(refusal.value).startswith("signal load: ")
    assert message in str(refusal.value)


def test_a_source_with_a_language_of_its_own_takes_any_query():
    with pytest.raises(BadInput):
        check(source="metrics", query="sum(rate(a)) default 0")
    check(source="victoria", query="sum(rate(a)) default 0")


@pytest.mark.parametrize(
    "query", ['sum by ("a.b") ({"http.requests"})', "rate(a[60])", "a / 1_000", "rate(a[2 * 5m])", "a > 1h"]
)
def test_what_only_newer_servers_accept_is_not_refused(query):
    assert promql.mistake(query) == ""


PIECES = [
    *"a{}[]()\"'`\\#,:@-+*/^= \né\ud800",
    "sum",
    "rate",
    " offset ",
    "1",
    "1e400",
    "9" * 20,
    "m",
    "y",
    "=~",
    " by ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_judged_in_words_that_can_be_shown(query):
    assert promql.mistake(query).isprintable()
