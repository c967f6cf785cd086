"""A pod that can hang. Its arguments are its port, and `one` or `many` workers.

`/hold` is answered once the file `let-go` is there. `/deadlock` and all later requests but `/ready` never are.
Its gauge counts every request, the scrape too, and it fails a request that it cannot log.
"""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer, ThreadingTCPServer

lock, running = threading.Lock(), set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        running.add(self)
        if self.path == "/deadlock":
            lock.acquire()
        while self.path == "/hold" and not Path("let-go").exists():
            time.sleep(0.02)
        if self.path != "/ready":
            with lock:
                pass
        body = f"in_flight {len(running)}\n" if self.path == "/metrics" else os.environ["POD_NAME"]
        running.remove(self)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())


server = {"one": TCPServer, "many": ThreadingTCPServer}[sys.argv[2]]
server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
