"""The cases hold the answers of Knative Serving's own code, at commit 98e5ef90aa."""

import gzip
import json
from pathlib import Path

import pytest

from tests.conformance.answer import KINDS

CASES = Path(__file__).parent / "cases"


def agrees(expected, actual, key=None):
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(k in actual and agrees(v, actual[k], k) for k, v in expected.items())
    if isinstance(expected, list):
        return len(expected) == len(actual) and all(map(agrees, expected, actual))
    if isinstance(expected, float):
        # Window averages have six decimals.
        slack = 1.5e-6 if key.startswith("observed") else 1e-12
        return actual is not None and abs(actual - expected) <= slack + 1e-9 * abs(expected)
    return type(expected) is type(actual) and expected == actual


@pytest.mark.parametrize("kind", KINDS)
def test_the_knative_policy_answers_as_knative_does(kind):
    cases = [json.loads(line) for line in gzip.decompress((CASES / f"{kind}.jsonl.gz").read_bytes()).splitlines()]

    differing = [case["id"] for case in cases if not agrees(case["expect"], KINDS[kind](case["input"]))]

    assert len(cases) >= 80
    assert differing == []
