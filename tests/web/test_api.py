"""The API's answers, from a real `tidebook ui`."""

import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import jsonschema
import pytest

from tests.support.live import TIDEBOOK
from tests.support.world import START
from tidebook.app.web import openapi, routes
from tidebook.infra.runtime.tokens import token

CART, POOL = "workloads/shop/cart", "pools/shop/python"


@pytest.fixture
def get(site):
    def ask(path, headers=(), data=None, **query):
        url = f"{site}api/v1/{path}?{urllib.parse.urlencode({k.rstrip('_'): v for k, v in query.items()}, doseq=True)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(urllib.request.Request(url, data, dict(headers)))
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, json.load(answer)

    return ask


@pytest.mark.parametrize("path", routes.READS)
def test_each_answer_has_the_shape_that_the_document_gives(get, path):
    document = get("openapi.json")[1]
    name = "python" if "pools" in path else "cart"

    status, answer = get(path[1:].format(namespace="shop", name=name), set=["window=6s"] * ("whatif" in path))

    described = document["paths"][routes.PREFIX + path]["get"]["responses"]["200"]["content"]["application/json"]
    assert (status, document) == (200, json.loads(json.dumps(openapi.document())))
    jsonschema.validate(answer, document | described["schema"])


def test_the_lists_keep_workloads_and_pools_apart_and_can_be_searched(get):
    listed = get("workloads")[1]

    assert [(each["workload"], each["desired"], each["override"]) for each in listed["workloads"]] == [
        ("shop/cart", 4, "pin")
    ]
    assert [each["workload"] for each in get("pools")[1]["pools"]] == ["pool:shop/python"]
    assert [get("workloads", search=words)[1]["counts"]["all"] for words in ("CART shop", "cart x")] == [1, 0]
    assert [get("pools", search=words)[1]["counts"]["all"] for words in ("broken", "cart")] == [1, 0]
    assert get("pools")[1]["pools"][0]["concerns"][0]["text"].endswith("the fetcher answered 500")
    assert get("workloads", show="asleep")[1]["workloads"] == []


def test_the_pages_of_a_history_hold_every_event_once(get):
    versions, before = [], []
    while before is not None:
        page = get(f"{CART}/history", limit=7, before=before)[1]
        versions, before = versions + [event["version"] for event in page["events"]], page["next"]

    assert versions == list(range(get(CART)[1]["status"]["version"], 0, -1))
    assert len(versions) > 14


def test_a_history_can_be_narrowed(get):
    events = get(f"{CART}/history", type="ScaleDecided", from_=START + 100, to=START + 160)[1]["events"]
    of_function = get(f"{POOL}/history", function="shop/broken")[1]["events"]

    assert [event["data"]["replicas"] for event in events] == [8]
    assert {event["data"]["function"] for event in of_function} == {"shop/broken"}


def test_it_explains_a_moment_however_it_is_written(get):
    spellings = START + 130, "2027-01-15T08:02:10Z", "2027-01-15 09:02:10+01:00"

    answers = [get(f"{CART}/explain", at=at)[1] for at in spellings]

    assert [(each["at"], each["desired"], each["panic"]) for each in answers] == [(START + 130, 8, True)] * 3


def test_a_what_if_takes_its_settings_and_range(get):
    found = get(f"{CART}/whatif", set=["max-scale=3"], from_=START + 10, to=START + 150)[1]

    assert (found["recorded"]["peak_pods"], found["candidate"]["peak_pods"], found["until"]) == (8, 3, START + 150)


@pytest.mark.parametrize(
    ("path", "query", "status", "message"),
    [
        ("workloads/shop/crat/explain", {}, 404, "The nearest names: shop/cart."),
        ("workloads/pool:shop/python", {}, 404, "no workload"),
        ("workloads/shop/a%00%FF", {}, 404, "no workload"),
        ("pools/shop/pyton", {}, 404, "The nearest names: shop/python."),
        (f"{POOL}/explain", {"pod": "nope"}, 404, "no pod 'nope'"),
        (f"{CART}/explain", {"at": "teatime"}, 400, "must be a time such as"),
        (f"{CART}/explain", {"at": "2999-01-01"}, 400, "in the future"),
        (f"{CART}/explain", {"att": "now"}, 400, "Did you mean 'at'?"),
        (f"{CART}/history", {"limit": 0}, 400, "`limit` is wrong"),
        (f"{CART}/history", {"type": "ScaleDecide"}, 400, "Did you mean 'ScaleDecided'?"),
        (f"{CART}/timeline", {"from": START + 9, "to": START}, 400, "`from` is later than `to`"),
        (f"{CART}/whatif", {"set": "windw=6s"}, 400, "Did you mean 'window'?"),
        ("events", {"after": "99999"}, 400, "ahead of this log"),
        ("nothing", {}, 404, "openapi.json has the API"),
    ],
)
def test_a_refusal_names_its_cause(get, path, query, status, message):
    code, answer = get(path, **query)

    assert (code, message in answer["error"]) == (status, True), answer


@pytest.mark.parametrize(
    "headers",
    [{"Host": "rebound.example:9090"}, {"Sec-Fetch-Site": "cross-site"}, {"X-Forwarded-For": "192.0.2.1"}],
)
def test_a_read_from_elsewhere_takes_the_token(get, headers):
    offered = "", "Bearer wrong", f"Bearer {token()}"

    assert [get("workloads", headers | {"Authorization": each})[0] for each in offered] == [401, 401, 200]


def test_a_write_always_takes_the_token_and_ui_writes_nothing(get):
    printed = subprocess.run([*TIDEBOOK, "token"], capture_output=True, text=True).stdout.strip()

    offered = {}, {"Authorization": f"Bearer {printed}"}

    assert [get(f"{CART}/overrides", headers, b"{}")[0] for headers in offered] == [401, 409]


def test_ui_refuses_a_log_that_is_not_there(tmp_path):
    done = subprocess.run([*TIDEBOOK, "ui"], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "There is no log at tidebook.db" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
