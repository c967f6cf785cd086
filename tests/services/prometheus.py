"""Real Prometheus on loopback, with series whose values a test sets."""

import base64
import json
import shutil
import ssl
import struct
import subprocess
import tempfile
import time
import urllib.request
from urllib.parse import urlencode

import cramjam

from tests.services import install
from tests.services.promtool import promtool
from tests.services.servers import Server

BLOCK_S = 54 * 3600
USER, PASSWORD = "reader", "prometheus-secret"
# The password's bcrypt hash, at the lowest cost.
_PASSWORD_HASH = "$2b$04$zGdTyymkYw2hKjugefMyBe6/Ded3dD3Q8V.9TYbvSWgbn9NjFPozO"


class Prometheus(Server):
    """It scrapes only itself. With `secured` it asks for TLS and basic auth, and scrapes nothing."""

    def __init__(self, secured=False):
        super().__init__("prometheus")
        self.url = f"{'https' if secured else 'http'}://127.0.0.1:{self.port}"
        self.flags = ["--web.enable-remote-write-receiver", "--query.lookback-delta=1h"]
        self._headers, self._tls, self._written_ms = {}, None, 0
        itself = {"job_name": "prometheus", "static_configs": [{"targets": [f"127.0.0.1:{self.port}"]}]}
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [] if secured else [itself]}))
        (self.folder / "web.yml").write_text(json.dumps(self._security() if secured else {}))

    def _security(self):
        self.ca_file = self.folder / "certificate.pem"
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
        subject = ["-subj", "/CN=prometheus", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = [install.kubernetes() / "openssl", "req", "-x509", *key, *subject, "-out", self.ca_file]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        self.credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        self._headers = {"Authorization": f"Basic {self.credentials}"}
        return {
            "tls_server_config": {"cert_file": "certificate.pem", "key_file": "key.pem"},
            "basic_auth_users": {USER: _PASSWORD_HASH},
        }

    def start(self):
        def is_up():
            try:
                return self._call("/-/ready")
            except OSError:
                return False

        flags = [f"--web.listen-address=127.0.0.1:{self.port}", "--web.config.file=web.yml"]
        self._launch([install.prometheus() / "prometheus", *flags, *self.flags], is_up)

    def set(self, name, value, **labels):
        """From now on, also after a stop and a start, a query for that series gives this value."""
        self.set_all([(name, value, labels)])

    def set_all(self, series):
        # A series cannot have two values in one millisecond.
        while (now_ms := time.time_ns() // 10**6) <= self._written_ms:
            time.sleep(0.001)
        self._written_ms = now_ms
        request = b"".join(_field(1, _time_series(*one, now_ms)) for one in series)
        self._call("/api/v1/write", bytes(cramjam.snappy.compress_raw(request)))

    def query(self, text):
        return json.loads(self._call(f"/api/v1/query?{urlencode({'query': text})}"))["data"]["result"]

    def _call(self, path, data=None):
        headers = self._headers | {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        with opener.open(urllib.request.Request(self.url + path, data, headers), timeout=30) as answer:
            return answer.read()


def _time_series(name, value, labels, at_ms):
    """The protobuf message of remote write: its labels in order, and one sample."""
    pairs = sorted(({"__name__": name} | labels).items())
    named = b"".join(_field(1, _field(1, key.encode()) + _field(2, str(text).encode())) for key, text in pairs)
    return named + _field(2, struct.pack("<BdB", 0x09, value, 0x10) + _varint(at_ms))


def _field(number, data):
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number):
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


class PastPrometheus(Prometheus):
    """It has the blocks of that folder, and otherwise its default settings."""

    def __init__(self, blocks):
        super().__init__()
        (self.folder / "prometheus.yml").write_text("{}")
        shutil.copytree(blocks, self.folder / "data")
        self.flags = ["--storage.tsdb.retention.time=10y", f"--storage.tsdb.max-block-duration={BLOCK_S}s"]


def backfill(blocks, text):
    """Has promtool make a block of samples in OpenMetrics, which must lie within one multiple of `BLOCK_S`."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(text)
        print("# EOF", file=file, flush=True)
        command = ["tsdb", "create-blocks-from", "--quiet", f"--max-block-duration={BLOCK_S}s", "openmetrics"]
        subprocess.run([promtool(), *command, file.name, blocks], check=True)
