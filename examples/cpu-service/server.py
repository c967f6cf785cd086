"""A server whose cost is CPU: each request derives a key, which takes some tens of milliseconds of one core."""

import hashlib
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hasher(BaseHTTPRequestHandler):
    def do_GET(self):
        key = hashlib.pbkdf2_hmac("sha256", self.path.encode(), os.urandom(16), 100_000)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{key.hex()} from process {os.getpid()}\n".encode())


ThreadingHTTPServer.request_queue_size = 512
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Hasher).serve_forever()
