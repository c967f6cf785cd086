"""The runtime that users copy for their pools."""

import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.live import ROOT, get, until
from tests.support.ports import free_port

CODE = """import pathlib, sys, threading, time
together = threading.Barrier(40)
def main(path, body):
    if path == "/together":
        together.wait(30)
    if path == "/slow":
        pathlib.Path("begun").touch()
        time.sleep(0.5)
        pathlib.Path("ended").touch()
    if path == "/exit":
        sys.exit(3)
    return path.encode() + b" " + body
"""


@pytest.mark.slow
def test_a_function_gets_each_request_whole_also_from_a_python_without_aiohttp(tmp_path):
    def call(method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            answer = connection.getresponse()
            return answer.status, answer.read()

    port, large, packed = free_port(), os.urandom(3 * 2**20), gzip.compress(b"packed")
    (tmp_path / "hello.py").write_text(CODE)
    command = [sys.executable, "-S", ROOT / "examples/pool/runtime.py"]
    with subprocess.Popen(command, cwd=tmp_path, env={"PORT": str(port), "TIDEBOOK_PYTHON": sys.executable}) as pod:
        try:
            until(lambda: get(port)[0] == 500)
            load = {"filepath": str(tmp_path / "hello.py"), "functionName": "hello.main"}
            assert call("POST", "/v2/specialize", json.dumps(load))[0] == 200

            assert call("POST", "/chunked", iter([b"one ", b"two"])) == (200, b"/chunked one two")
            assert call("PUT", "/a%0Ab?c=%2F", large, Expect="100-continue") == (200, b"/a%0Ab?c=%2F " + large)
            assert call("POST", "/", packed, Content_Encoding="gzip", Cookie="c" * 60_000) == (200, b"/ " + packed)
            assert [call("HEAD", "/"), call("OPTIONS", "/")] == [(200, b""), (200, b"/ ")]
            assert call("GET", "/exit") == (500, b"SystemExit: 3\n")
            with ThreadPoolExecutor(40) as callers:
                assert set(callers.map(lambda _: call("GET", "/together")[0], range(40))) == {200}

            # The gateway frees a slot when the pod closes, so after a hang-up that must wait for the function.
            with socket.create_connection(("127.0.0.1", port), 60) as caller:
                caller.sendall(b"GET /slow HTTP/1.1\r\nHost: pod\r\n\r\n")
                until((tmp_path / "begun").exists)
                caller.shutdown(socket.SHUT_WR)
                caller.recv(1)
                assert (tmp_path / "ended").exists()
        finally:
            pod.kill()
