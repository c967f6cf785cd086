"""Queries to real Prometheus, and to servers that answer as the proxies and stores in front of it do."""

import shutil
import urllib.error

import pytest
from aiohttp import web

from tests.services.prometheus import PASSWORD, USER, Prometheus
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.signals import promql
from tidebook.infra.signals.prometheus import MAX_ANSWER_BYTES, PrometheusQueries
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.sources import PrometheusSource


@pytest.fixture
def client(stack):
    """Makes a function that gives a query's reading, or why there is none."""

    def make(url, **fields):
        queries = PrometheusQueries(PrometheusSource(url, **fields))
        stack.push_async_callback(queries.aclose)

        async def read(query="vector(1)", **options):
            try:
                return await queries.read(None, Signal(name="load", kind="query", target=1, query=query, **options))
            except NoData as error:
                return str(error)

        return read

    return make


@pytest.mark.slow
async def test_a_query_gives_one_number_or_no_data(prometheus, client, prefix):
    read = client(prometheus.url)
    prometheus.set_all([(prefix, number, {"pod": f"p{number}", "zone": "é&+"}) for number in range(5)])

    assert await read(f'sum({prefix}{{zone="é&+"}}) + 0.5') == Reading(10.5)
    assert await read(f"scalar(max({prefix}))") == Reading(4)
    assert await read(f'sum({prefix}{{pod=~"p3|{"é" * 3000}"}})') == Reading(3)
    assert await read("nothing", empty_is_zero=True) == Reading(0)
    assert "set empty-is-zero" in await read("nothing")
    assert "NaN" in await read("vector(0) / 0", empty_is_zero=True)
    assert "a range or a string" in await read(f"{prefix}[1m]")
    assert "cannot run the query: invalid parameter" in await read("sum(")
    assert "cannot run the query: found duplicate series" in await read(f"{prefix} / on(zone) {prefix}")
    several = await read(prefix)
    assert "Use sum()" in several
    assert f'{prefix}{{pod="p0",zone="é&+"}}' in several
    assert "p3" not in several
    assert "answers 404" in await client(f"{prometheus.url}/wrong")()

    prometheus.stop()
    assert await read() == "Prometheus cannot be connected to"
    prometheus.start()
    assert await read(f"sum({prefix})") == Reading(10)


QUERIES = r"""
sum(rate(a{b="c",d!~'e|f',}[1m] offset -5m)) BY (g) / on(g) group_left() h  # the share, in "[%]"
a{b=~`\d+"`}
a{b=~"\\Qa.b\\E"}
a{b=~"[[a]"}
a{b=~"\\0"}
a{b=~"/api/{id}"}
a{b=~"(?i)x{2}\\pL"}
a{b="#", c="\x41\u00e9"}
holt_winters(a[5m], 0.5, 0.5)
max_over_time(rate(a[1m])[5m:]) or vector(0)
histogram_quantile(0.99, sum by (le) (rate(a_bucket[1h30m])))
label_replace(a:b:c @ end(), "d", "$1", "e", "(.*)") > bool 0x1f
a atan2 -b ^ Inf
time() - timestamp(a_1_2)
sum(rate(a[1m])
rate(a)
rat(a[1m])
a{b=c}
a{b="\d"}
a{b=~"("}
a{b=~`(`}
a or 0
1 > 2
rate(a[$__rate_interval])
sum(a) by b
{}
""".strip().split("\n")


@pytest.mark.slow
def test_a_query_is_refused_if_and_only_if_prometheus_refuses_it(prometheus):
    def is_refused(query):
        try:
            prometheus.query(query)
        except urllib.error.HTTPError as error:
            return error.code == 400
        return False

    # Prometheus 3 has dropped this function, and a source may be of either version.
    theirs = [query for query in QUERIES if "holt_winters" not in query and is_refused(query)]

    assert [query for query in QUERIES if promql.mistake(query)] == theirs == QUERIES[-12:]


@pytest.mark.slow
async def test_tls_and_basic_auth_come_from_files_that_may_be_renewed(stack, client, tmp_path):
    secured = Prometheus(secured=True)
    stack.callback(secured.destroy)
    secured.start()
    password, ca = tmp_path / "password", tmp_path / "ca.pem"
    read = client(secured.url, username=USER, password_file=password, ca_file=ca)

    assert await read() == "its source's password-file cannot be read: No such file or directory"
    password.write_text("wrong\n")
    assert await read() == "its source's ca-file cannot be read: No such file or directory"
    ca.write_text("not a certificate")
    assert "holds no certificate" in await read()
    other = Prometheus(secured=True)
    stack.callback(other.destroy)
    shutil.copy(other.ca_file, ca)
    assert "certificate is not trusted" in await read()
    shutil.copy(secured.ca_file, tmp_path / "renewed").replace(ca)
    assert await read() == "Prometheus answers 401. Check the source's credentials"
    password.write_text(f"{PASSWORD}\n")
    assert await read() == Reading(1)

    assert "certificate is not trusted" in await client(secured.url, username=USER, password_file=password)()


def success(value="2", **more):
    result = [] if value is None else [{"metric": {}, "value": [0, value]}]
    return {"status": "success", "data": {"resultType": "vector", "result": result}} | more


async def test_a_token_and_headers_are_sent_and_never_repeated(serve, client, tmp_path):
    seen = []

    async def echo(request):
        seen.append([request.headers[name] for name in ("Authorization", "X-Scope-OrgID", "X-Api-Key")])
        return web.json_response({"status": "error", "errorType": "bad_data", "error": f"1:15 {seen[-1]}"}, status=400)

    (token := tmp_path / "token").write_text("first-token\n")
    (key := tmp_path / "key").write_text("k3y")
    fields = {"token_file": token, "headers": (("X-Scope-OrgID", "shop"),), "header_files": (("X-Api-Key", key),)}
    read = client(f"http://{await serve(echo)}", **fields)

    assert await read() == "Prometheus cannot run the query: 1:15 ['Bearer ***', '***', '***']"
    token.write_text("second-token")
    await read()
    assert seen == [["Bearer first-token", "shop", "k3y"], ["Bearer second-token", "shop", "k3y"]]
    token.write_text("two\nlines")
    assert await read() == "its source's token-file must hold one line of text"


async def test_no_redirect_is_followed(serve, client):
    reached = []

    async def elsewhere(request):
        reached.append(request)
        return web.json_response(success())

    async def redirect(request):
        return web.Response(status=307, headers={"Location": f"http://{other}/api/v1/query"})

    other = await serve(elsewhere)

    assert "answers 307, and no redirect is followed" in await client(f"http://{await serve(redirect)}")()
    assert reached == []


MISSING = "Prometheus warns that some of the data is missing"
STORE_DOWN = {"status": "error", "errorType": "execution", "error": "read tcp 10.0.0.1:51234: reset"}
HISTOGRAM = {"status": "success", "data": {"resultType": "vector", "result": [{"histogram": [0, {}]}]}}


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, success(warnings=["receive series from a store: unavailable"]), Reading(2, True, MISSING)),
        (200, success(isPartial=True), Reading(2, True, MISSING)),
        (200, success(None, warnings=["no stores"]), Reading(0, True, MISSING)),
        (200, success(warnings=["PromQL info: metric might not be a counter"]), Reading(2)),
        (200, HISTOGRAM, "gives a histogram"),
        (200, success("many"), "no result of a query"),
        (200, "<html>Sign in</html>", "no result of a query"),
        (200, "[" * 100_000, "no result of a query"),
        (200, "x" * (MAX_ANSWER_BYTES + 1), "over 1 MiB"),
        (422, STORE_DOWN, "cannot run the query: read tcp ADDRESS: reset"),
        (503, {"status": "error", "errorType": "timeout"}, "did not finish the query"),
        (502, "Bad gateway", "Prometheus answers 502"),
        (500, success(), "Prometheus answers 500"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_the_answers_of_other_servers(serve, client, status, body, expected):
    async def answer(request):
        if isinstance(body, str):
            return web.Response(status=status, text=body)
        return web.json_response(body, status=status)

    found = await client(f"http://{await serve(answer)}")(empty_is_zero=True)

    assert found == expected if isinstance(expected, Reading) else expected in found
