"""Acts like a model server: it is slow to start, streams tokens, and queues what its KV cache has no room for.

Its metrics have vLLM's names.
"""

import argparse
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--load-seconds", type=float, default=4)
options = parser.parse_args()

loaded_at = time.monotonic() + options.load_seconds
# Each running request takes an equal share of the cache.
CACHE_SLOTS = 12
slots = threading.Semaphore(CACHE_SLOTS)
requests = {}


class Model(BaseHTTPRequestHandler):
    def do_GET(self):
        self.begin(200 if time.monotonic() >= loaded_at else 503, "text/plain")
        if self.path == "/metrics":
            states = list(requests.values())
            gauges = {
                "vllm:num_requests_running": states.count("running"),
                "vllm:num_requests_waiting": states.count("waiting"),
                "vllm:kv_cache_usage_perc": states.count("running") / CACHE_SLOTS,
            }
            for name, value in gauges.items():
                self.wfile.write(f'# TYPE {name} gauge\n{name}{{model_name="example"}} {value:.3f}\n'.encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        requests[self] = "waiting"
        try:
            with slots:
                requests[self] = "running"
                self.begin(200, "text/event-stream")
                for number in range(body.get("max_tokens", 20)):
                    time.sleep(0.05)
                    self.wfile.write(f'data: {{"choices": [{{"text": "token{number} "}}]}}\n\n'.encode())
                self.wfile.write(b"data: [DONE]\n\n")
        finally:
            del requests[self]

    def begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()


ThreadingHTTPServer.request_queue_size = 512
ThreadingHTTPServer(("127.0.0.1", options.port), Model).serve_forever()
