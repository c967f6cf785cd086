"""Decisions of Kubernetes 1.34's HPA controller, as `python -m bench hpa --keep` recorded them."""

import gzip
from collections import defaultdict
from pathlib import Path

import pytest
from msgspec import json

from tests.support.hpa_decisions import decisions
from tidebook.domain.stream import AnyMessage


@pytest.fixture(scope="module")
def complete():
    by_hpa = defaultdict(list)
    lines = gzip.decompress((Path(__file__).parent / "hpa.jsonl.gz").read_bytes())
    for message in json.Decoder(AnyMessage).decode_lines(lines):
        by_hpa[message.workload].append(message)
    return [decision for messages in by_hpa.values() for decision in decisions(messages) if decision.complete]


def test_the_policy_gives_the_controllers_count(complete):
    assert [decision for decision in complete if decision.ours != decision.real] == []


def test_the_record_accounts_for_each_status(complete):
    assert {decision.agreement for decision in complete} == {"agrees", None}


def test_the_cases_cover_every_rule(complete):
    held = {f"scale_{way}_{rule}" for way in ("up", "down") for rule in ("delay", "policies")}

    assert {decision.reason for decision in complete} == held | {"metric", "tolerance", "min_scale", "max_scale"}
    assert (len(complete) > 1000, any(decision.failing for decision in complete)) == (True, True)
