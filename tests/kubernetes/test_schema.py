"""What the API server refuses of a PodAutoscaler, held against Tidebook's own table of settings."""

import json
import re

import pytest
import yaml

from tests.kubernetes.rig import autoscaler
from tests.services.kubernetes import CHART
from tests.support.live import ROOT, until
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.errors import BadInput

pytestmark = pytest.mark.slow
# Each bound of the table lies between two of these.
NUMBERS = [-2, -1, 0, 0.01, 0.5, 1, 1.5, 2, 100, 100.5, 109, 110, 1000, 1001, 1_000_000, 1_000_001, 2**31 - 1]
DURATIONS = ["-1s", "0s", "1s", "2s", "5s", "6s", "1.5m", "1h", "1h0m1s", "24h", "25h"]
WORDS = ["banana", "", "10 s", "1d", "70%", "2%", "0%", "0.05%", "true", "F", "rps", "linear", "weightedExponential"]
# The schema must take these wherever the table does, but leaves it to Tidebook to refuse them.
ODD = [True, False, "0", "1", "+7", "1_0", "2.", ".5", "5e2", "500ms", "6000000µs", "+10s"]


def is_valid(key, value):
    try:
        setting_keys.check_each({key: str(value)})
    except BadInput:
        return False
    return True


def refusal(rig, settings, **spec):
    """It is sent without strict validation, as Helm 3 sends it."""
    resource = autoscaler("cart", **spec)
    resource["spec"]["settings"] = settings
    path = f"/apis/tidebook.dev/v1alpha1/namespaces/{rig.namespace}/podautoscalers?dryRun=All"
    status, answer = rig.kube.request(path, "POST", resource)
    return "" if status == 201 else json.loads(answer)["message"]


def refused_keys(rig, value):
    """Some faults keep the server from looking for others, so it is asked until it takes the rest."""
    settings = dict.fromkeys(setting_keys.KEYS, value)
    while message := refusal(rig, settings):
        named = set(re.findall(r"spec\.settings\.([a-z-]+):", message))
        assert named, message
        settings = {key: value for key in settings if key not in named}
    return set(setting_keys.KEYS) - settings.keys()


def test_the_schema_takes_what_the_table_takes_and_refuses_the_rest(rig):
    wrongly_refused, wrongly_taken = [], []
    for values in NUMBERS, DURATIONS, WORDS, ODD:
        for value in values:
            invalid = {key for key in setting_keys.KEYS if not is_valid(key, value)}
            refused = refused_keys(rig, value)
            # No policy has a number for its name, though only the registry says so.
            wrongly_refused += [(key, value) for key in refused - invalid if key != "policy" or isinstance(value, str)]
            wrongly_taken += [(key, value) for key in invalid - refused if values is not ODD]

    assert (wrongly_refused, wrongly_taken) == ([], [])


def test_the_names_in_both_definitions_are_those_of_the_table():
    definition = yaml.safe_load((CHART / "crds/podautoscalers.yaml").read_text())
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    policy, _ = yaml.safe_load_all((CHART / "crds/setting-names.yaml").read_text())
    known = yaml.safe_load(policy["spec"]["variables"][0]["expression"])

    assert sorted(spec["properties"]["settings"]["properties"]) == known == sorted(setting_keys.KEYS)


def test_a_mistyped_name_is_refused_unless_the_resource_had_it_already(rig):
    until(lambda: "has max-scael, which is not a setting" in refusal(rig, {"max-scael": 3}))
    assert "spec.settings.window" in rig.apply(autoscaler("cart", {"window": "banana"}), check=False).stderr

    rig.kubectl("delete", "validatingadmissionpolicybinding", "settings.tidebook.dev")
    try:
        until(lambda: rig.apply(autoscaler("cart", {"max-scael": 3})))
    finally:
        rig.kubectl("apply", "--filename", CHART / "crds/setting-names.yaml")
    until(lambda: refusal(rig, {"max-scael": 3}).endswith("lists them."))

    rig.patch("tpa", "cart", {"metadata": {"annotations": {"note": "kept"}}})
    assert "has windw" in rig.apply(autoscaler("cart", {"max-scael": 3, "windw": "9s"}), check=False).stderr


def test_a_wildcard_has_a_domain_of_its_own_below_it(rig):
    assert refusal(rig, {"policy": "a-plug-in"}, hosts=["*.example.com", "203.0.113.7"], protocol="h2c") == ""
    for host in "*", "*.shop", "*.shop.svc", "*.svc.cluster.local", "*.0.7", "a.*.example.com", "*a.example.com":
        assert "spec.hosts" in refusal(rig, {}, hosts=[host]), host


def test_every_resource_in_the_docs_and_examples_is_accepted(rig):
    pages = [page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))]
    shown = [text for page in pages for text in re.findall(r"```yaml\n(apiVersion: tidebook.dev.*?)```", page, re.S)]
    assert shown
    for text in shown:
        rig.kubectl("apply", "--dry-run=server", "--filename", "-", text=text)

    rig.kubectl("label", "namespace", rig.namespace, "pod-security.kubernetes.io/warn=restricted")
    for example in ROOT.glob("examples/kubernetes/*.yaml"):
        # vLLM's image runs as root.
        strictly = f"--warnings-as-errors={example.stem != 'model-server'}"
        rig.kubectl("apply", "--dry-run=server", strictly, "--filename", example)
