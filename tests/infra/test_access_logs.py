"""Access logs, in the formats of each proxy's own documentation, and from a real nginx and a real HAProxy."""

import getpass
import http.client
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.infra.test_traces import AT, read, requests  # noqa: F401
from tests.services import install
from tests.support.live import until
from tests.support.ports import free_port
from tidebook.domain.errors import BadInput
from tidebook.infra.traces.formats import read_trace

COMBINED = '10.0.0.1 - ann [01/Mar/2024:11:00:02 +0100] "GET /?q=\\"a b\\" HTTP/1.1" 200 12 "-" "curl/8 (x; y)"'
ENVOY = '[2024-03-01T10:00:00.500Z] "GET /a HTTP/2" 200 -{} 0 12 1500 1499 "-" "say "hi"" "id" "{}" "10.0.0.2:80"'
HAPROXY = "10.0.0.1:33317 [01/Mar/2024:10:00:00.500] web~ cart/pod1 0/0/1/1400/1500 200 75 - - ---- 1/1/0/0/0 0/0 "
LINES = {
    "combined": (COMBINED, "default/trace", 2, 0.1),
    "common": (COMBINED.partition(' "-"')[0], "default/trace", 2, 0.1),
    "nginx's main": (COMBINED + ' "203.0.113.7, 10.0.0.9"', "default/trace", 2, 0.1),
    "with rt": (COMBINED + ' rt=1.500 uct="0.001"', "default/trace", 0.5, 1.5),
    "Apache's vhost_combined": (f"cart.example:443 {COMBINED}", "default/cart.example", 2, 0.1),
    "ingress-nginx": (
        COMBINED + " 80 1.500 [shop-cart-80] [] 10.0.0.2:80 12 1.4 200 ab",
        "default/shop-cart-80",
        0.5,
        1.5,
    ),
    "Envoy": (ENVOY.format("", "Cart.shop:8080"), "default/cart.shop", 0.5, 1.5),
    "Istio": (
        ENVOY.format(' via_upstream - "-"', "cart.shop.svc.cluster.local")
        + " inbound|80|| 127.0.0.6:1 10.0.0.2:80 - x",
        *("shop/cart", 0.5, 1.5),
    ),
    "HAProxy through syslog": (f'Mar  1 10:00:02 lb haproxy[9]: {HAPROXY}"GET / HTTP/1.1"', "default/cart", 0.5, 1.5),
    "from kubectl": (f"[pod/a/b] 2024-03-01T10:00:09.1Z {COMBINED}", "default/trace", 2, 0.1),
    "ingress-nginx in JSON": (
        {"time": "2024-03-01T10:00:02+00:00", "request_time": 1.5, "duration": 1.5, "vhost": "cart", "req_len": 7},
        *("default/cart", 0.5, 1.5),
    ),
    "Istio in JSON": (
        {
            "start_time": "2024-03-01T10:00:00.5Z",
            "duration": 1500,
            "authority": "cart:80",
            "upstream_service_time": "9",
        },
        *("default/cart", 0.5, 1.5),
    ),
}


@pytest.mark.parametrize("kind", LINES)
def test_a_line_is_a_request_that_arrives_when_it_began(read, kind):  # noqa: F811
    line, workload, at, duration = LINES[kind]

    trace = read(line if isinstance(line, str) else json.dumps(line))

    assert requests(trace, AT) == {workload: [(at, duration)]}
    assert "not read" not in " ".join(trace.assumptions)


def test_what_is_left_out_or_assumed_is_counted_and_told(read):  # noqa: F811
    good, nameless = ENVOY.format("", "cart"), ENVOY.format("", "-")
    lines = ["starting main dispatch loop", good, nameless, good.replace(" 1500 ", " - "), "", good, good[:40]]

    trace = read("\n".join(lines))

    assert requests(trace, AT) == {"default/cart": [(0.5, 0.1), (0.5, 1.5), (0.5, 1.5)]}
    told = " ".join(trace.assumptions)
    assert "2 of its lines, such as line 1" in told and "no host: 1 of its rows, such as line 3" in told
    assert "No duration is given in 1 of its rows" in told
    assert "not read, such as '0.25'" in read(f"{COMBINED} 0.25").assumptions[0]
    with pytest.raises(BadInput, match=r"only 1 of its lines .* and 2 are not, such as line 2"):
        read(f"{COMBINED}\n{good}\n{good}")


def test_a_json_log_may_have_prefixes_and_the_proxys_own_messages(read):  # noqa: F811
    line = json.dumps(LINES["Istio in JSON"][0])

    trace = read("\n".join([f"[pod/a/b] {line}", "info xdsproxy connected", '{"level": "info"}', line]))

    assert requests(trace, AT) == {"default/cart": [(0.5, 1.5)] * 2}
    assert "such as line 2" in " ".join(trace.assumptions) and "such as line 3" in " ".join(trace.assumptions)


def test_the_requests_of_one_second_do_not_all_come_at_once(read):  # noqa: F811
    assert [at for at, _ in requests(read(f"{COMBINED}\n" * 4), AT)["default/trace"]] == [2, 2.25, 2.5, 2.75]


class _Slow(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.2)
        self.send_error(404)


def _nginx(folder, port, pod):
    as_json = '{"time":"$time_iso8601","request_time":$request_time,"host":"$host","agent":"$http_user_agent"}'
    paths = "".join(f"{name}_temp_path {folder};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "config").write_text(f"""
        daemon off; user {getpass.getuser()}; master_process off; pid {folder}/pid; events {{}}
        http {{
            {paths} log_format as_json escape=json '{as_json}';
            access_log {folder}/plain.log; access_log {folder}/timed.log as_json;
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://127.0.0.1:{pod}; }} }}
        }}""")
    return [install.nginx(), "-e", "stderr", "-p", folder, "-c", folder / "config"]


def _haproxy(folder, port, pod):
    (folder / "config").write_text(f"""
        defaults
            mode http
            log stdout local0
            option httplog
            option dontlognull
        frontend web
            bind 127.0.0.1:{port}
            default_backend cart
        backend cart
            server pod 127.0.0.1:{pod}\n""")
    return [install.haproxy(), "-f", folder / "config"]


def _get(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", '/a?q="b"', headers={"Host": "cart", "User-Agent": 'a "quoted" agent'})
        return connection.getresponse().read()
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


@pytest.mark.slow
@pytest.mark.parametrize(("proxy", "log"), [(_nginx, "timed.log"), (_haproxy, "stdout")])
def test_the_log_of_a_real_proxy(tmp_path, proxy, log):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Slow) as pod, (tmp_path / "stdout").open("w") as stdout:
        threading.Thread(target=pod.serve_forever, daemon=True).start()
        command = proxy(tmp_path, port := free_port(), pod.server_port)
        with subprocess.Popen(command, stdout=stdout, env={"TZ": "UTC"}) as process:
            began = time.time()
            try:
                for _ in range(3):
                    until(lambda: _get(port))
                until(lambda: (tmp_path / log).read_text().count("\n") >= 3)
            finally:
                process.terminate()
                pod.shutdown()

    (load,) = read_trace(tmp_path / log).loads
    assert (load.name, load.size) == ("default/cart", 3)
    assert began - 1.3 < load.times[0] < time.time() and 0.19 <= min(load.durations) < time.time() - began
    if proxy is _nginx:
        assert [(each.name, each.size) for each in read_trace(tmp_path / "plain.log").loads] == [("default/trace", 3)]
