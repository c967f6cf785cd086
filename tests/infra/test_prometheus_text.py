"""Picking series out of a page gives what parsing the whole page with Prometheus' client gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tidebook.infra.scraping import prometheus

# Label values that look like the syntax around them, and some too long to be remembered.
_VALUES = st.lists(st.sampled_from(['"', "\\", "{", "}", "\n", " ", ",", "#", "load", "a", "é", "x" * 600]), max_size=4)
_SAMPLES = st.tuples(
    st.sampled_from(["load", "load_by_model", "my_load"]),
    st.sampled_from(["a", "b"]),
    _VALUES.map("".join),
    st.integers(0, 10**12),
)


@given(st.lists(_SAMPLES, max_size=8))
def test_a_total_is_that_of_the_whole_page_parsed(samples):
    registry = CollectorRegistry()
    names = "load", "load_by_model", "my_load"
    gauges = {name: Gauge(name, "load 7", ["model", "note"], registry=registry) for name in names}
    for name, model, note, value in samples:
        gauges[name].labels(model, note).set(value)
    page = generate_latest(registry)
    parsed = [sample for family in text_string_to_metric_families(page.decode()) for sample in family.samples]
    loads = [sample for sample in parsed if sample.name == "load"]

    assert prometheus.total(page, ["load"]) == sum(sample.value for sample in loads)
    assert prometheus.total(page, ['load{model="a"}']) == sum(s.value for s in loads if s.labels["model"] == "a")


@pytest.mark.parametrize("line", [b"  load\t2", b'load {a="}"} 2 17\r', b'load{a="1",}2', b'load 2 # {id="1"} 7'])
def test_the_rarer_forms_of_a_line_are_read(line):
    assert prometheus.total(line, ["load"]) == 2


@pytest.mark.parametrize("line", [b"load", b"load 1_0", b'load{a="1" 2', b"load{a=1} 2", b"load 2 soon"])
def test_a_malformed_line_of_a_wanted_series_is_an_error(line):
    with pytest.raises(ValueError, match="malformed"):
        prometheus.total(line + b"\nload 1\n", ["load"])
