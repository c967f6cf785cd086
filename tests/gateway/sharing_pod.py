"""A pod that answers with its name and the most requests that it has had at once. It works on if its caller leaves.

`/?ms=N` takes that long. `/?until=FILE` makes FILE.reached, and answers once FILE is there.
"""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

lock = threading.Lock()
running = peak = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        global running, peak
        kind, _, value = self.path.removeprefix("/?").partition("=")
        # A readiness check is no request.
        if value:
            with lock:
                running += 1
                peak = max(peak, running)
            if kind == "ms":
                time.sleep(float(value) / 1000)
            else:
                Path(f"{value}.reached").touch()
                while not Path(value).exists():
                    time.sleep(0.02)
            with lock:
                running -= 1
        body = f"{os.environ['POD_NAME']} {peak}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.wfile.flush()

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Server(ThreadingTCPServer):
    request_queue_size, daemon_threads, allow_reuse_address = 512, True, True


Server((os.environ.get("POD_IP", "127.0.0.1"), int(sys.argv[1])), Handler).serve_forever()
