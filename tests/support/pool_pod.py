"""A pool pod for tests: a fetcher on port 8000 and a runtime on 8888. It shares no code with Tidebook.

A function's entry point says how it loads: `status=CODE`, or `load=FILE` and `reply=FILE`, which wait for that file.
"""

import hashlib
import hmac
import json
import os
import socket
import threading
import time

SECRET = b"shared-secret"
sent, loaded = [], []


def sign(service, path, body, at, secret=SECRET):
    key = hmac.digest(hmac.digest(bytes(32), secret, "sha256"), f"fission-internal-v1:{service}\x01".encode(), "sha256")
    return hmac.digest(
        key, f"POST\n{path}\n{hashlib.sha256(body).hexdigest()}\n{at // 60 * 60}".encode(), "sha256"
    ).hex()


def wait_for(file):
    while file and not os.access(file, os.F_OK):
        time.sleep(0.05)


def fetch(path, headers, body):
    # With a tenant's key, Fission's fetcher takes no other.
    service = "fetcher" + os.environ.get("TENANT", "")
    if headers.get("x-fission-auth-signature") != sign(service, path, body, int(headers["x-fission-auth-timestamp"])):
        return 401, ""
    sent.append(request := json.loads(body))
    how = dict(part.split("=") for part in request["LoadReq"]["functionName"].split(",") if "=" in part)
    wait_for(how.get("load"))
    if "status" in how:
        return int(how["status"]), "SyntaxError: hunter2"
    loaded.append(request["LoadReq"]["FunctionMetadata"]["name"])
    wait_for(how.get("reply"))
    return 200, ""


def run(path, headers, body):
    time.sleep(float(path.partition("ms=")[2] or 0) / 1000)
    told = {"pod": os.environ["POD_NAME"], "image": os.environ.get("IMAGE"), "loaded": loaded, "sent": sent}
    return 200 if loaded else 500, json.dumps(told)


def answer(connection, handler):
    with connection, connection.makefile("rb") as stream:
        if first := stream.readline().decode().split():
            lines = [line.decode().partition(":") for line in iter(lambda: stream.readline().strip(), b"")]
            headers = {name.lower(): value.strip() for name, _, value in lines}
            status, text = handler(first[1], headers, stream.read(int(headers.get("content-length", 0))))
            connection.sendall(
                f"HTTP/1.1 {status} -\r\nContent-Length: {len(text)}\r\nConnection: close\r\n\r\n{text}".encode()
            )


def serve(listener, handler):
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], handler)).start()


if __name__ == "__main__":
    runtime, fetcher = (socket.create_server((os.environ["POD_IP"], port)) for port in (8888, 8000))
    threading.Thread(target=serve, args=(runtime, run), daemon=True).start()
    serve(fetcher, fetch)
