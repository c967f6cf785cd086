"""Real Postgres and Kafka on loopback, for the tests and for `make stack`."""

import base64
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.services import install
from tests.support.ports import free_port

SCRAM_USER, SCRAM_PASSWORD = "tidebook", "scram-secret"
PLAIN_USER, PLAIN_PASSWORD = "plain", "plain-secret"


class Server:
    """Keeps its data and its ports across a stop and a start."""

    stop_signal = signal.SIGKILL

    def __init__(self, name):
        self.folder = Path(tempfile.mkdtemp(prefix=f"tidebook-{name}-"))
        self.port = free_port()
        self.process = None

    def _launch(self, command, is_up):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, start_new_session=True
            )
        deadline = time.monotonic() + 90
        while not is_up():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{(self.folder / 'log').read_text()[-3000:]}")
            time.sleep(0.05)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def ensure_running(self):
        if self.process is None or self.process.poll() is not None:
            self.start()
        return self

    def destroy(self):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    # An immediate shutdown: the next start recovers as from a crash.
    stop_signal = signal.SIGQUIT

    def __init__(self):
        super().__init__("postgres")
        self.bin = install.postgres()
        self._as_user = self._unprivileged()
        options = ["-D", "data", "-U", "tidebook", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [*self._as_user, self.bin / "initdb", *options], cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def _unprivileged(self):
        """Postgres refuses to run as root."""
        if os.geteuid():
            return []
        # In a user namespace it can still read an installation under a folder that only root may enter.
        mapped = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
        if subprocess.run([*mapped, "true"], capture_output=True).returncode == 0:
            return mapped
        os.chown(self.folder, 65534, 65534)
        return ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

    def url(self, database="postgres"):
        return f"postgresql://tidebook@127.0.0.1:{self.port}/{database}"

    def start(self):
        def is_up():
            try:
                self.execute("SELECT 1")
            except psycopg.OperationalError:
                return False
            return True

        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._launch([*self._as_user, self.bin / "postgres", *options], is_up)

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self, name=None):
        name = name or f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Kafka(Server):
    """One broker in KRaft mode. With `secured` it also listens with TLS and SASL."""

    def __init__(self, secured=False, host="127.0.0.1"):
        super().__init__("kafka")
        self._java = [install.java(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        self._java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{install.kafka()}/*"]
        self.hosts, controller = f"{host}:{self.port}", free_port()
        listeners = f"PLAINTEXT://{self.hosts},CONTROLLER://127.0.0.1:{controller}"
        security, users = {}, []
        if secured:
            self.secured_hosts = f"127.0.0.1:{free_port()}"
            listeners += f",SASL_SSL://{self.secured_hosts}"
            security = self._security()
            for bits in (256, 512):
                users += ["--add-scram", f"SCRAM-SHA-{bits}=[name={SCRAM_USER},password={SCRAM_PASSWORD}]"]
        settings = security | {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            "inter.broker.listener.name": "PLAINTEXT",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            # After a kill, the broker cannot register again until its old session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "log.index.size.max.bytes": 65536,
        }
        (self.folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        tool = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", "server.properties", *users]
        subprocess.run([*self._java, *tool], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def _security(self):
        self.ca_file = self.folder / "certificate.pem"
        keytool = Path(install.java()).resolve().with_name("keytool")
        store = ["-keystore", "keys.p12", "-storepass", "store-secret", "-alias", "broker"]
        for arguments in (
            ["-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1", "-validity", "30"],
            ["-exportcert", "-rfc", "-file", self.ca_file],
        ):
            subprocess.run([keytool, *arguments, *store], cwd=self.folder, check=True, capture_output=True)
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        plain = (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{PLAIN_USER}="{PLAIN_PASSWORD}";'
        )
        return {
            "ssl.keystore.location": self.folder / "keys.p12",
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.password": "store-secret",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        }

    def start(self):
        def is_up():
            """Its port is open some time before it offers itself as a broker."""
            try:
                return AdminClient({"bootstrap.servers": self.hosts, "log_level": 0}).list_topics(timeout=1).brokers
            except KafkaException:
                return False

        self._launch([*self._java, "kafka.Kafka", "server.properties"], is_up)
