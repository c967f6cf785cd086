"""Each format of trace, and files as people really save them."""

import gzip
import json

import pytest

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import table
from tidebook.infra.traces.formats import read_trace
from tidebook.infra.traces.trace import ORIGIN

# 2024-03-01T10:00:00Z
AT = 1_709_287_200
CLEAN = "timestamp,workload,duration\n0,a,0.5\n12.5,shop/cart,1.25\n1501,a,3\n"
RECORDS = [
    {"timestamp": 0, "workload": "a", "duration": 0.5},
    {"timestamp": 12.5, "workload": "shop/cart", "duration": 1.25},
    {"Duration": "3", "Timestamp": 1501, "Workload": "a"},
]
SAVED = {
    "plain": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "German spreadsheet": "Timestamp;Workload;Duration\n0;a;0,5\n12,5;shop/cart;1,25\n;;\n1.501;a;3\n",
    "title, comments and blanks": "Requests, March\n\n" + CLEAN.replace("\n12", "\n\n# later, a, b\n12"),
    "unsorted, in other case": 'DURATION, Workload ,TimeStamp\n3,A,"1,501"\n1.25,Shop/Cart,12.5\n0.5,a,0\n',
    "two files joined": CLEAN.replace("1501", "timestamp,workload,duration\n1501"),
    "units": "timestamp,workload,duration\n0,a,500ms\n12.5,shop/cart,1.25 s\n1501,a,3\n",
    "duration_ms": "timestamp,workload,duration_ms\n0,a,500\n12.5,shop/cart,1250\n1501,a,3s\n",
    "duration_seconds": CLEAN.replace("duration", "duration_seconds"),
    "with what does not matter": (
        ",timestamp,workload,duration,status,request_id,upstream_response_time,team,spare\n"
        "0,0,a,0.5,200,17,0.4,red,\n1,12.5,shop/cart,1.25,200,18,1.2,red,\n2,1501,a,3,503,19,2.9,blue,\n"
    ),
    "JSON Lines after a comment": "# exported\n\n" + "\n".join(map(json.dumps, RECORDS)),
    "JSON array": json.dumps(RECORDS, indent=2),
}


@pytest.fixture
def read(tmp_path):
    def read_text(content, durations=None):
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if durations:
            (tmp_path / "durations").write_text(durations)
        return read_trace(path, durations and tmp_path / "durations")

    return read_text


def requests(trace, origin=ORIGIN, seed=1):
    found = {load.name: load.requests(seed) for load in trace.loads}
    return {
        name: [(round(at - origin, 3), round(took, 6)) for at, took in zip(*each, strict=True)]
        for name, each in found.items()
    }


@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved_a_trace_reads_the_same(read, way):
    assert requests(read(SAVED[way])) == {"default/a": [(0, 0.5), (1501, 3)], "shop/cart": [(12.5, 1.25)]}


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-01T10:00:00.5Z",
        "2024-03-01 10:00:00.5000000",
        "2024-03-01 10:00:00,5 UTC",
        "2024-03-01T11:00:00.5+01:00",
        "2024/03/01 10:00:00.5",
        "01.03.2024 10:00:00.5",
        "3/1/2024 10:00:00.5 AM",
        "Fri, 01 Mar 2024 10:00:00.5 GMT",
        "Fri Mar 01 2024 12:00:00.5 GMT+0200 (Eastern European Standard Time)",
        "[01/Mar/2024:05:00:00.5 -0500]",
        f"{AT}.5",
        f"{AT}500",
        f"{AT}500000",
        f"{AT}500000000",
    ],
)
def test_a_time_is_read_in_any_usual_spelling(read, spelling):
    assert requests(read(f'timestamp\n"{spelling}"\n'), AT) == {"default/trace": [(0.5, 0.1)]}


def test_text_in_a_legacy_encoding_is_refused_with_the_remedy(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_bytes(CLEAN.replace("cart", "café").encode("cp1252"))

    with pytest.raises(BadInput, match=r"is not UTF-8 text\. Save it as UTF-8"):
        read_trace(path)


def test_one_date_settles_the_order_of_day_and_month_for_all(read):
    trace = read("timestamp\n01/03/2024 10:00\n13/03/2024 10:00\n")

    assert requests(trace, AT) == {"default/trace": [(0, 0.1), (12 * 86400, 0.1)]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "it is empty"),
        ("when,count\n1,2\n", "no `timestamp` column.* --column timestamp=NAME.* It begins with 'when,count'"),
        ("timestamp\n", "a header, but no rows"),
        ("timestamp,Timestamp\n1,2\n", "two columns named timestamp"),
        ("timestamp\n1\n\nsoon\n", "line 4: timestamp is 'soon'"),
        ("timestamp,workload\n1,a\n#DIV/0!,a\n", "line 3: timestamp is '#DIV/0!'"),
        ("timestamp\n10:00:05\n", "line 2: timestamp is '10:00:05'"),
        ("timestamp\n2024-03-01 10:00:00 CST\n", "line 2: timestamp is '2024-03-01 10:00:00 CST'"),
        ("timestamp\n01/03/2024 10:00\n02/03/2024 10:00\n", "line 2: .* the day or the month could come first"),
        ("timestamp\n13/03/2024 10:00\n03/14/2024 10:00\n", "line 3: .* the other way round"),
        (f"timestamp\n{AT}\n0\n{AT}\n", "line 3: timestamp is '0', but must be within three years"),
        ("timestamp\n46095.4167\n46095.4233\n", "could be seconds or a spreadsheet's days"),
        ("timestamp;duration\n1;1,250\n", "line 2: duration is '1,250', where the comma could mark"),
        ("timestamp,duration\n1,0,5\n", "line 2 has 3 cells, but the header has 2"),
        ("timestamp,duration\n1,-1\n", "line 2: duration is '-1'"),
        ("timestamp,workload\n1,a\n2,\n3,\n", "line 3: workload is empty, as it is in most rows"),
        ('{"timestamp": 1}\n{"timestamp": \n', "line 2 is not JSON"),
        ('[{"timestamp": 1}, 2]', "item 2 is not a JSON object"),
        ("HashFunction,1,2\nf,0,1.5\n", "minute 2: the count in line 2 is '1.5'"),
        ("HashFunction,1,3\nf,0,1\n", "minute 1 is followed by one for minute 3"),
        ("HashFunction,1,2\nf,0,0\n", "no requests"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "Cannot read"),
    ],
)
def test_what_is_wrong_or_could_mean_two_things_is_refused_by_its_row(read, text, expected):
    with pytest.raises(BadInput, match=expected):
        read(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timestamp,hits\n0,500\n", r"'hits' \('500' in line 2\) may be a rate or a count.* --column rps=hits"),
        ("timestamp,request\n0,500\n", "'request' .* may be a rate or a count"),
        ("HashFunction,n/a,2\nf,1200,0\n", "'n/a' .* may be a rate or a count"),
        ("timestamp;duration_ms\n0;130\n1;2.500\n", "line 3: .* the point could mark decimals or thousands"),
        ("timestamp,cart\n0,\n60,1.5 K\n", r"'cart' \('1.5 K' in line 3\) may be a rate, a count or a duration"),
        ("timestamp,\n0,500\n60,510\n", "without a name .* may be a rate"),
        ("timestamp,workload\n0,500\n60,510\n120,490\n", "with a row every 60 s that is a load"),
        ('{"timestamp": 1, "took": "2.5", "site": "a.shop"}', "'took' .* duration=took.*'site' .* workload=site"),
        ("timestamp,workload,latency\n0,a,250ms\n", "'latency' .* how long a request took"),
        ("timestamp,end_timestamp\n0,2\n", "'end_timestamp' .* how long a request took"),
        ("timestamp,input_length\n0,2000\n", "'input_length' .* how long a request took"),
        ("timestamp,duration,tenant\n0,1,acme\n", "'tenant' .* may name the workload"),
        ('{"timestamp": 1, "workload": "a", "request": {"duration": 2}}', "'request' .* has JSON inside it"),
        ("timestamp,duration\n0,2500\n1,30\n2,900\n", "line 4: duration is '900', which could be milliseconds"),
        ('{"timestamp": 1, "duration": 12, "response_code": 200}', "'12', which could be milliseconds"),
        ("timestamp,duration,duration_ms\n0,,5\n", "more than one of"),
    ],
)
def test_a_trace_of_which_a_part_would_be_lost_or_misread_is_refused(read, text, expected):
    with pytest.raises(BadInput, match=expected):
        read(text)


def test_long_requests_are_read_once_their_unit_is_named_and_an_assumed_unit_is_told(read):
    for text in "timestamp,duration_seconds\n0,900\n", "timestamp,duration\n0,15m\n":
        assert requests(read(text)) == {"default/trace": [(0, 900)]}
    assert "in seconds, so the middle request takes 12 s" in read("timestamp,duration\n0,12\n").assumptions[0]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("MAX_LINE", "line 1 is longer than 3 "), ("MAX_LINES", "over 3 lines"), ("MAX_SIZE", "or 3 characters")],
)
def test_the_limits_are_on_the_unpacked_text(read, monkeypatch, limit, expected):
    monkeypatch.setattr(table, limit, 3)

    with pytest.raises(BadInput, match=expected):
        read(SAVED["gzip"])


def test_a_function_with_too_many_requests_is_refused_and_the_others_are_not(read):
    huge, small = read("HashFunction,1\nf,900000000\ng,1\n").loads

    assert len(small.requests(1).arrivals) == 1
    with pytest.raises(BadInput, match="default/f has 900,000,000 requests"):
        huge.requests(1)


def test_azure_2019_places_each_request_within_its_minute_by_the_seed(read):
    trace = read("HashOwner,HashApp,HashFunction,Trigger,480,481,482\no,a,f,http,2,0,1\no,a,f,timer,0,0,30\n")

    minutes = [at // 60 + 1 for at, _ in requests(trace)["default/f"]]

    assert minutes == [480] * 2 + [482] * 31
    assert (trace.start, trace.end) == (ORIGIN + 479 * 60, ORIGIN + 482 * 60)
    assert requests(trace) == requests(trace) != requests(trace, seed=2)


def test_azure_2019_takes_durations_from_their_file_and_says_which_have_none(read):
    counts = "HashOwner,HashApp,HashFunction,1\no,a,f,1\no,a,g,1\n"

    trace = read(counts, "HashFunction,HashOwner,HashApp,Average\nf,o,a,2500\n")

    assert [took for each in requests(trace).values() for _, took in each] == [2.5, 0.1]
    assert "100 ms for the 1 functions that have none" in trace.assumptions[-1]
    with pytest.raises(BadInput, match="none of its functions"):
        read(counts, "HashFunction,Average\nother,1\n")


def test_azure_2021_arrives_before_its_end_and_tells_apps_apart(read):
    trace = read("app,func,end_timestamp,duration\na,f,10,4\nb,f,7,0\n")

    assert sorted(requests(trace).values()) == [[(6, 4)], [(7, 0)]]


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2024-01-01 00:00:03.0000000,5000,80",
        "TIMESTAMP;ContextTokens;GeneratedTokens\n2024-01-01 00:00:03;5.250;79",
        '{"timestamp": 3000, "input_length": 5000, "output_length": 80, "hash_ids": [0, 1]}',
    ],
)
def test_a_model_servers_requests_take_as_long_as_their_tokens(read, text):
    assert requests(read(text)) == {"default/trace": [(3, 0.5 + 2)]}


def test_any_name_becomes_one_that_the_log_can_hold_and_stays_its_own(read):
    trace = read(f"timestamp,workload\n1,Café API\n2,#general\n3,a_b\n4,a b\n5,{'ab' * 32}\n")

    names = [load.name for load in trace.loads]

    assert {"default/cafe-api", "default/general", "default/abababababab"} < {*names} and len({*names}) == 5
