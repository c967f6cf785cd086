"""Installs the real services that the tests run against, into the ignored folder .services/, HAProxy and a browser."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HOME = Path(os.environ.get("TIDEBOOK_SERVICES", Path(__file__).parents[2] / ".services"))
KAFKA_VERSION = "4.3.1"

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.tidebook</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""


@contextmanager
def _once(name):
    """Yields the folder, and whether it has yet to be filled. Safe beside other test processes."""
    folder, done = HOME / name, HOME / f"{name}.done"
    HOME.mkdir(exist_ok=True)
    with (HOME / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        missing = not done.exists()
        if missing:
            print(f"Installing {name} into {HOME}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
        yield folder, missing
        done.touch()


def _from_conda_forge(name, *specs):
    with _once(name) as (folder, missing):
        if missing:
            # In a process of its own: the installer's threads can crash an interpreter that is exiting.
            subprocess.run([sys.executable, __file__, str(folder), *specs], check=True)
    return folder / "bin"


def postgres():
    return _from_conda_forge("postgres", "postgresql>=16")


def prometheus():
    return _from_conda_forge("prometheus", "prometheus>=2.34")


def kubernetes():
    specs = "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm", "openssl"
    return _from_conda_forge("kubernetes", *specs)


def _program(name, *specs):
    return shutil.which(name) or str(_from_conda_forge(name, *specs) / name)


def nginx():
    return _program("nginx", "nginx")


def java():
    found = _program("java", "openjdk>=17")
    # Kafka 4 needs Java 17. Older ones refuse this flag.
    if subprocess.run([found, "--source", "17", "-version"], capture_output=True).returncode:
        return str(_from_conda_forge("java", "openjdk>=17") / "java")
    return found


def kafka():
    """The folder of the broker's jars."""
    with _once(f"kafka-{KAFKA_VERSION}") as (folder, missing):
        if missing:
            folder.mkdir()
            (folder / "pom.xml").write_text(POM.format(version=KAFKA_VERSION))
            maven = _program("mvn", "maven", "openjdk>=17")
            path = os.pathsep.join([os.environ["PATH"], str(Path(maven).parent)])
            copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
            subprocess.run([maven, "-B", "-q", *copy], cwd=folder, env=os.environ | {"PATH": path}, check=True)
    return folder / "libs"


def _from_apt(*packages):
    """Does nothing unless it is root, on a system that has apt."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        return
    with _once("apt"):
        apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]
        for step in ["update"], ["install", "--no-install-recommends", *packages]:
            environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run([*apt, *step], env=environment, stdout=subprocess.DEVNULL, check=True)


def haproxy():
    """Debian's build, as in the image. Only root can install it."""

    def found():
        return shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")

    if not found():
        _from_apt("haproxy")
    if not (program := found()):
        raise RuntimeError("The gateway's tests need HAProxy 2.6 or later. On Debian: sudo apt-get install haproxy")
    return program


def chromium():
    """The browser on PATH. Only root can install one: it needs many of the system's libraries."""

    def found():
        return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

    if not found():
        _from_apt("chromium", "fonts-dejavu-core")
    if not (browser := found()):
        raise RuntimeError("The dashboard's tests need Chromium on PATH. On Debian: sudo apt-get install chromium")
    return browser


async def _solve_and_install(folder, specs):
    import rattler

    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(_solve_and_install(sys.argv[1], sys.argv[2:]))
        os._exit(0)
    postgres(), java(), kafka(), prometheus(), kubernetes(), haproxy(), nginx(), chromium()
