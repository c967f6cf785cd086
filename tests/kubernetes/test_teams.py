"""Two teams on a real API server. Neither can read, stream or override the other's workloads by any route."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.kubernetes.teams_rig import (
    ADMIN,
    CERISE,
    EDIT,
    INDIGO,
    KNATIVES,
    OURS,
    READER,
    VIEW,
    TeamsRig,
    next_batch,
    rule,
)
from tests.services.kubernetes import ControlPlane
from tests.services.namespace import Namespace
from tests.support.live import until
from tests.web.conftest import browser, page  # noqa: F401
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import Health
from tidebook.app.web.routes import Scope
from tidebook.domain.autoscaler.events import Overridden
from tidebook.domain.observations import Sample
from tidebook.infra.store.rows import Notice
from tidebook.infra.store.writer import Writer

pytestmark = pytest.mark.slow
ROUTES = Admin(Health(), time.time, None).routes
BOTH_WAYS = pytest.mark.parametrize(("team", "other"), [(CERISE, INDIGO), (INDIGO, CERISE)], ids=["cerise", "indigo"])
APRICOT, SAFFRON, BILBERRY = "cerise/apricot", "cerise/saffron-00001", "indigo/bilberry"


@pytest.fixture(scope="module", autouse=True)
def teams(tmp_path_factory):
    """It has a cluster of its own, since its Tidebook would serve what other tests have left in their namespaces."""
    with Namespace().entered():
        kube = ControlPlane("10.1")
        try:
            with TeamsRig(kube.start(), tmp_path_factory.mktemp("teams")) as rig:
                rig.start()
                rig.tokens = {team: rig.member(team, "dev") for team in (CERISE, INDIGO)}
                for team in CERISE, INDIGO:
                    detail = f"The chain of {team.namespace}/{team.workload} is broken"
                    Writer(rig.database).note(Notice(time.time(), 0, "chain_broken", detail))
                yield rig
        finally:
            kube.destroy()


def call(teams, token, route, namespace, name):
    """A well-formed request to the route, about that workload or pool if the route can be about one."""
    path = route.path.format(namespace=namespace, name=name)
    query = {"whatif": "?set=window=30s", "events": "?after=start"}.get(path.rpartition("/")[2], "")
    body = {
        Scope.WRITE_WORKLOAD: {"action": "pause", "who": "x", "why": "the walk", "until": time.time() + 60},
        Scope.WRITE_NAMED: {"workload": f"{namespace}/{name}", "signal": "jobs", "value": 0, "source": "walk"},
    }
    assert (route.method == "GET") != (route.scope in body)
    return teams.ask(token, path + query, route.method, body.get(route.scope))


def names_for(route, team):
    return [team.pool] if "/pools/" in route.path else [team.workload, team.revision]


def is_about_one(route):
    return "{" in route.path or route.method != "GET"


@BOTH_WAYS
def test_no_route_tells_a_team_of_the_other(teams, team, other):
    token = teams.tokens[team]
    for route in ROUTES:
        status, text = call(teams, token, route, team.namespace, names_for(route, team)[0])
        assert not other.is_named_in(text), (route, text)
        # A simulation is refused with 400 while the log has no samples.
        expected = (
            {403} if route.scope is Scope.METRICS else {200, 400} if re.search("whatif|tune", route.path) else {200}
        )
        assert status in expected, (route, text)
        if route.scope is Scope.LIST:
            assert team.is_named_in(text) and other.is_named_in(call(teams, READER, route, "", "")[1]), route
        if not is_about_one(route):
            continue

        # The answer is the same whether or not the other team has that name.
        refusals = {call(teams, token, route, other.namespace, name) for name in (*names_for(route, other), "absent")}
        assert [status for status, _ in refusals] == [403], (route, refusals)

        # The nearest name in the whole log would be the other team's.
        status, text = call(teams, token, route, team.namespace, names_for(route, other)[0])
        hint = re.split("nearest names|Did you mean", text)[1]
        assert (status, team.is_named_in(hint), other.is_named_in(hint)) == (404, True, False), (route, text)


def test_without_a_token_or_with_a_wrong_one_no_route_names_a_workload(teams):
    for token in None, "wrong", teams.token("cerise", "dev", ["another-service"]), "two words":
        for route in ROUTES:
            status, text = call(teams, token, route, "cerise", names_for(route, CERISE)[0])
            assert status == (200 if route.scope in (Scope.NO_DATA, Scope.HEALTH) else 401), (route, text)
            assert not CERISE.is_named_in(text) and not INDIGO.is_named_in(text), (route, text)


def test_parameters_and_odd_names_reach_no_further(teams):
    token = teams.tokens[CERISE]
    for search in "indigo", "bilberry", "cornflower":
        for kind in "workloads", "pools":
            answer = teams.api(token, f"{kind}?search={search}")[1]
            assert (answer[kind], set(answer["counts"].values()), answer["notices"]) == ([], {0}, [])
    assert teams.api(token, "workloads")[1]["counts"]["all"] == 2
    assert len(teams.api(READER, "workloads")[1]["notices"]) == 2

    for path in (
        "events?workload=indigo/{}",
        "events?workload=pool:indigo/{}",
        "workloads/pool:indigo/{}",
        "workloads/cerise%2F..%2Findigo/{}",
        "workloads/cerise/..%2Findigo%2F{}",
        "pools/cerise/topaz/history?function=indigo/{}",
    ):
        answers = set()
        for name in *INDIGO[1:], "absent":
            status, answer = teams.api(token, path.format(name))
            answers.add((status, re.split(" The nearest", answer["error"].replace(name, "NAME", 1))[0]))
            assert not INDIGO.is_named_in(answer["error"].partition("nearest")[2])
        assert [status for status, _ in answers] in ([403], [404]), (path, answers)
    for name in BILBERRY, "indigo/absent":
        assert teams.api(token, f"service?workload={name}")[1]["may_override"] is False


def test_one_sample_for_the_other_team_refuses_the_array(teams):
    def send(source, *names):
        samples = [{"workload": name, "signal": "jobs", "value": 0, "source": source} for name in names]
        return teams.api(teams.tokens[CERISE], "samples", samples)[0]

    def sources(name):
        return {each.source for each in teams.inputs(name) if isinstance(each, Sample)}

    assert (send("mixed", APRICOT, BILBERRY), send("own", APRICOT)) == (403, 200)

    until(lambda: "own" in sources(APRICOT))
    assert "mixed" not in sources(APRICOT) | sources(BILBERRY)


@pytest.mark.parametrize(
    ("account", "rules", "listed", "reads", "overrides"),
    [
        ("nobody", [], [], [], []),
        ("viewer", VIEW, [APRICOT, SAFFRON, "pool:cerise/topaz"], [APRICOT, SAFFRON], []),
        ("editor", EDIT, [APRICOT, SAFFRON, "pool:cerise/topaz"], [APRICOT, SAFFRON], [APRICOT, SAFFRON]),
        ("functions", [rule("list", "fission.io", "environments")], ["pool:cerise/topaz"], [], []),
        ("one", [rule("get patch", OURS, "podautoscalers", resourceNames=["apricot"])], [], [APRICOT], [APRICOT]),
        ("plain", [rule("patch", OURS, "podautoscalers")], [], [], [APRICOT]),
        ("knative", [rule("get patch", KNATIVES, "podautoscalers")], [], [APRICOT, SAFFRON], [SAFFRON]),
    ],
)
def test_each_right_opens_only_its_part(teams, account, rules, listed, reads, overrides):
    token = teams.member(CERISE, account, rules)
    names = APRICOT, SAFFRON, BILBERRY

    rows = teams.api(token, "workloads")[1]["workloads"] + teams.api(token, "pools")[1]["pools"]

    assert sorted(row["workload"] for row in rows) == listed
    assert [name for name in names if teams.api(token, f"workloads/{name}")[0] != 403] == reads
    assert [name for name in names if teams.pause(token, name)[0] != 403] == overrides
    assert [name for name in names if teams.api(token, f"service?workload={name}")[1]["may_override"]] == overrides
    # Nor does a hint name what the caller cannot read.
    if account in ("plain", "knative"):
        assert not re.search("apricot|saffron", teams.pause(token, "cerise/apricat")[1]["error"])


def test_a_right_can_come_from_a_group_and_a_token_can_be_for_tidebook_alone(teams):
    teams.add_namespace("guests")
    teams.grant("indigo", "guests", {"kind": "Group", "name": "system:serviceaccounts:guests"}, VIEW)
    token = until(lambda: teams.token("guests", "default", ["tidebook"]))

    assert [teams.api(token, f"workloads/{name}")[0] for name in (BILBERRY, APRICOT)] == [200, 403]


def test_the_metrics_are_for_those_who_read_every_namespace(teams):
    for token in ADMIN, READER, teams.member(CERISE, "monitor", VIEW, everywhere=True):
        status, text = teams.ask(token, "/metrics")
        assert (status, APRICOT in text, BILBERRY in text) == (200, True, True)


def test_the_log_records_who_it_really_was(teams):
    def last_override():
        return teams.events(Overridden, APRICOT)[-1].override

    def pin(why, *options, **env):
        saved, teams.env = teams.env, teams.env | env
        done = teams.cli("pin", APRICOT, "0", "--for=1h", f"--reason={why}", "--by=grace", *options)
        teams.env = saved
        return done

    url = f"--url=127.0.0.1:{teams.admin}"
    cerises, indigos = (str(teams.kube.write_kubeconfig(team.namespace, token)) for team, token in teams.tokens.items())

    assert "system:serviceaccount:cerise:dev" in pin("as cerise", url, "--kubernetes", KUBECONFIG=cerises).stdout
    until(lambda: last_override().why == "as cerise")
    assert last_override().who == "system:serviceaccount:cerise:dev"

    refused = pin("as indigo", url, "--kubernetes", KUBECONFIG=indigos)
    assert (refused.returncode, "indigo:dev lacks the right to patch" in refused.stderr) == (2, True)
    assert "only reads" in pin("as a reader", url, TIDEBOOK_TOKEN=READER).stderr
    assert "unencrypted" in pin("afar", f"--url=10.0.0.1:{teams.admin}", "--kubernetes", KUBECONFIG=cerises).stderr

    assert pin("as the administrator", url).returncode == 0
    until(lambda: last_override().why == "as the administrator")
    assert last_override().who == "grace"


def read_until(stream, wanted):
    text = ""
    while wanted not in text:
        batch = next_batch(stream)
        assert batch, text
        text += batch
    return text


def test_a_stream_resumes_from_anyones_id_with_its_own_events_and_those_of_a_new_namespace(teams):
    token = teams.member(CERISE, "follower")
    teams.add_namespace("ochre")
    teams.grant("ochre", "follower", {"kind": "ServiceAccount", "name": "follower", "namespace": "cerise"}, VIEW)
    indigos_id = teams.ask(teams.tokens[INDIGO], "/api/v1/events")[1].split()[1]
    teams.pause(ADMIN, BILBERRY, "first")
    until(lambda: teams.events(Overridden, BILBERRY)[-1].override.why == "first")
    teams.pause(ADMIN, APRICOT, "second")

    with teams.open(token, "/api/v1/events", headers={"Last-Event-ID": indigos_id}) as stream:
        resumed = read_until(stream, "second")
        teams.add_workload("ochre", "quince")
        new = read_until(stream, "ochre/quince")

    assert not INDIGO.is_named_in(resumed + new)
    first = next(json.loads(line[6:]) for line in new.splitlines() if "ochre/quince" in line)
    assert first["version"] == 1


def test_a_stream_ends_with_its_token_and_falls_silent_without_its_right(teams):
    revoked, demoted = teams.member(CERISE, "revoked"), teams.member(CERISE, "demoted")
    expiring = teams.expiring(teams.member(CERISE, "expiring"), 8)
    teams.grant("indigo", "demoted", {"kind": "ServiceAccount", "name": "demoted", "namespace": "cerise"}, VIEW)
    demoted_binding = "/apis/rbac.authorization.k8s.io/v1/namespaces/cerise/rolebindings/demoted"
    with (
        teams.open(expiring, "/api/v1/events") as of_expiring,
        teams.open(revoked, "/api/v1/events") as of_revoked,
        teams.open(demoted, "/api/v1/events") as of_demoted,
    ):
        teams.pause(ADMIN, APRICOT, "before")
        for stream in of_expiring, of_revoked, of_demoted:
            read_until(stream, "before")
        teams.kube.request("/api/v1/namespaces/cerise/serviceaccounts/revoked", "DELETE")
        teams.kube.request(demoted_binding, "DELETE")

        for stream in of_expiring, of_revoked:
            assert re.search(r"event: failure\ndata: .*has expired.*\n\n$", stream.read().decode())
        until(lambda: teams.api(demoted, f"workloads/{APRICOT}")[0] == 403)
        teams.pause(ADMIN, APRICOT, "afterwards")
        until(lambda: teams.events(Overridden, APRICOT)[-1].override.why == "afterwards")
        teams.pause(ADMIN, BILBERRY, "still allowed")
        assert "afterwards" not in read_until(of_demoted, "still allowed")
    assert [teams.api(token, "workloads")[0] for token in (revoked, expiring)] == [401, 401]


def sign_in(page, token):  # noqa: F811
    page.get_by_label("Token", exact=True).fill(token)
    page.get_by_role("button", name="Continue").click()


def test_the_dashboard_shows_a_team_its_own_and_who_is_signed_in(teams, page):  # noqa: F811
    site, override = f"http://127.0.0.1:{teams.admin}/", page.get_by_role("button", name="Override…")
    page.goto(site)
    sign_in(page, teams.tokens[CERISE])
    expect(page.locator("#session")).to_contain_text("system:serviceaccount:cerise:dev")
    expect(page.get_by_role("link", name="cerise/topaz").first).to_be_visible()
    assert not INDIGO.is_named_in(page.content())

    page.get_by_role("link", name=APRICOT).first.click()
    override.click()
    expect(page.get_by_label("Your name")).to_have_count(0)
    page.get_by_label("Pods", exact=True).fill("0")
    page.get_by_label("Reason").fill("from the dashboard")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".receipt")).to_contain_text("by system:serviceaccount:cerise:dev: from the dashboard")

    page.goto(f"{site}#/workloads/{BILBERRY}")
    expect(page.locator("#failure")).to_contain_text("lacks the right to get or list")

    page.goto(f"{site}#/workloads/{APRICOT}")
    for token, name in (teams.member(CERISE, "onlooker", VIEW), "cerise:onlooker"), (READER, "Read-only"):
        page.get_by_role("button", name="Sign out").click()
        sign_in(page, token)
        expect(page.locator("#session")).to_contain_text(name)
        expect(page.locator("#pulse")).to_contain_text("Current")
        expect(override).to_be_hidden()


def test_while_the_api_server_is_away_only_the_shared_tokens_work(teams):
    token = teams.member(CERISE, "latecomer")
    teams.kube.api.stop()
    try:
        status, answer = teams.api(token, "workloads")
        assert (status, "cannot be checked" in answer["error"]) == (503, True)
        assert [teams.api(shared, "workloads")[0] for shared in (ADMIN, READER)] == [200, 200]
    finally:
        teams.kube.start_if_stopped()
    until(lambda: teams.api(token, f"workloads/{APRICOT}")[0] == 200)
