"""Tables of rates and counts, Prometheus' answers and Grafana's exports, and any table by `--column`."""

import json

import numpy as np
import pytest

from tests.infra.test_traces import AT, read, requests  # noqa: F401
from tidebook.domain.errors import BadInput
from tidebook.infra.traces.formats import read_trace


def matrix(*series, **options):
    result = [
        {"metric": labels, "values": [[AT + 60 * step, str(value)] for step, value in enumerate(values)]}
        for labels, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}, **options)


def grafana(header, *rows):
    return "\n".join([header, *(f"2024-03-01 10:0{minute}:00,{row}" for minute, row in enumerate(rows))])


def steps(trace):
    return {
        load.name: [
            (at - AT, None if np.isnan(rate) else rate) for at, rate in zip(load.edges, load.rates, strict=False)
        ]
        for load in trace.loads
    }


CART = {"service": "cart"}, [500, 1500.5, 0]
SAVED = {
    "rps": f"timestamp,workload,rps\n{AT + 60},cart,1500.5\n{AT},Cart,500\n{AT + 120},cart,0\n",
    "counts": f"time;Workload;count\n{AT};cart;30.000\n{AT + 60};cart;90.030\n{AT + 120};cart;0\n",
    "Prometheus": matrix(CART),
    "Prometheus through jq": matrix(CART, indent=2),
    "promtool": json.dumps(json.loads(matrix(CART))["data"]["result"]),
    "two answers that overlap": matrix((CART[0], [500])) + "\n" + matrix(CART),
    "Grafana": grafana('"Time","cart"', 500, 1500.5, 0),
    "Grafana, formatted": "sep=,\n" + grafana('"Time","{service=""cart""}"', "30K req/m", "1.5005K req/s", "0 req/s"),
    "Grafana, series as rows": grafana("Time,Metric,Value", "cart,500", "cart,1500.5", "cart,0"),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_form_gives_the_same_rates(read, way):  # noqa: F811
    trace = read(SAVED[way])

    assert steps(trace) == {"default/cart": [(0, 500), (60, 1500.5), (120, 0)]}
    assert (trace.start, trace.end, trace.loads[0].size) == (AT, AT + 180, 120_030)


def test_counts_may_have_decimals_and_each_workload_its_own_step_and_any_name(read):  # noqa: F811
    rows = [f"{at},a,{count}" for at, count in ((0, 120.5), (60, 118.333), (120, 121.167))]
    trace = read("\n".join(["timestamp,workload,count", *rows, *(f"{at},b,600" for at in range(0, 1200, 300))]))

    assert [(load.size, round(load.rates.max())) for load in trace.loads] == [(360, 2), (2400, 2)]
    assert [load.size for load in read(grafana('"Time","comments","app"', "5,1", "5,1")).loads] == [120, 600]
    assert read(grafana("Time,sum(x_total)", 6000, 6600)).loads[0].size == 600


def test_a_missing_row_or_value_is_a_gap_and_is_told(read):  # noqa: F811
    rows = [(0, 5), (60, 5), (120, ""), (180, "NaN"), (240, 7), (600, 9)]

    trace = read("timestamp,rps\n" + "".join(f"{AT + at},{rate}\n" for at, rate in rows))

    assert steps(trace)["default/trace"] == [(0, 5), (60, 5), (120, None), (180, None), (240, 7), (300, None), (600, 9)]
    assert "has no value for 420 s" in trace.assumptions[-1]


def test_a_counter_is_read_by_its_rise_and_its_reset_is_no_idle_time(read):  # noqa: F811
    trace = read(matrix(({"__name__": "http_requests_total", "job": "cart"}, [6000, 6600, 60, 180])))

    assert steps(trace) == {"default/cart": [(0, 10), (60, None), (120, 2), (180, None)]}
    assert "was reset" in " ".join(trace.assumptions)


def test_each_series_is_a_workload_named_by_what_tells_it_from_the_others(read):  # noqa: F811
    def names(*labels):
        return [load.name for load in read(matrix(*((each, [1, 1]) for each in labels))).loads]

    cart = {"namespace": "shop", "service": "cart", "job": "a"}
    assert names(cart, cart | {"service": "pay", "job": "b"}) == ["shop/cart", "shop/pay"]
    assert names(cart | {"code": "200"}, cart | {"code": "500"}) == ["shop/cart-200", "shop/cart-500"]
    assert names({}) == ["default/trace"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timestamp,rps\n0,5\n", "no telling how long a step is"),
        ("timestamp,count\n0,1\n7,2\n25,1\n29,1\n71,1\n82,1\n", "not evenly spaced"),
        ("timestamp,status,count\n0,200,5\n0,500,5\n60,200,5\n", "line 3: .* as it is for that workload in line 2"),
        ("timestamp,rps,count\n0,1,60\n", "both a rate and a count"),
        ("timestamp,rps,team\n0,1,red\n60,1,blue\n", "--column workload=team"),
        ("timestamp,rps\n0,-1\n60,1\n", "line 2: rps is '-1'"),
        (grafana("Time,cart", "250 ms", "1 s"), "is '250 ms', but must be a number of requests a second"),
        (grafana("Time,Requests", 1, 2), "may be a rate or a count"),
        (grafana("Time,latency", 1, 2), "may say how long a request took"),
        (grafana("Time,sum(increase(x_total[1h]))", 1, 2), "is no rate of requests"),
        (matrix(({"__name__": "container_memory_bytes"}, [1, 2])), "is no rate of requests"),
        (grafana("Time,rate(sent_bytes_total[5m])", 1, 2), "is no rate of requests"),
        (matrix(({}, [100, 110, 110, *range(120, 220, 10)])), "may be a running total"),
        (grafana("Time,sum(count_over_time(x[1m]))", 1, 2), "is no rate of requests"),
        ("timestamp,count\n0,118.333\n60,120\n", "the point could mark decimals or thousands"),
        (
            "timestamp,count\n" + "".join(f"{at},1\n" for at in (*range(0, 3300, 300), 3060, 3120, 3180)),
            "both 60 s and 300 s",
        ),
        (matrix(), "no range of values"),
        ('{"status": "error", "errorType": "bad_data", "error": "exceeded"}', "error from Prometheus: 'exceeded'"),
    ],
)
def test_what_would_be_misread_is_refused(read, text, expected):  # noqa: F811
    with pytest.raises(BadInput, match=expected):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "cart,Time\n5,2024-03-01 10:00:00\n7,2024-03-01 10:01:00\n",
        "Time,cart,Remarks\n2024-03-01 10:00:00,5,checked\n2024-03-01 10:01:00,7,\n",
    ],
)
def test_an_export_of_grafana_may_have_been_edited(read, text):  # noqa: F811
    (load,) = read(text).loads

    assert (load.name, load.rates.tolist()) == ("default/cart", [5, 7])


def test_any_table_is_read_by_the_columns_that_are_named(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(f"When,Site,Took,duration,N\n{AT},cart,1500,long,120\n{AT + 60},cart,500,short,60\n")
    roles = ["timestamp=when", "workload=Site", "duration_ms=Took"]

    trace = read_trace(path, choices=[*roles, "count=N"])

    assert (steps(trace), trace.loads[0].durations.tolist()) == ({"default/cart": [(0, 2), (60, 1)]}, [1.5, 0.5])
    for choices, expected in (
        (roles, "--column rps=N or count=N"),
        ([*roles, "rps=M"], "no column 'M'"),
        (["at=x"], "ROLE"),
    ):
        with pytest.raises(BadInput, match=expected):
            read_trace(path, choices=choices)
