"""Tidebook as a container's first process, to which Linux delivers no signal that it has no handler for."""

import signal
import subprocess
import sys

import psutil
import pytest

# It stops where the entry point has been found and the slow imports would begin.
STARTING = "import time, tidebook.app; print(flush=True); time.sleep(60)"


@pytest.mark.slow
def test_a_sigterm_during_the_start_ends_it():
    command = ["unshare", "--pid", "--fork", "--kill-child", sys.executable, "-c", STARTING]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as namespace:
        try:
            assert namespace.stdout.readline()
            (first,) = psutil.Process(namespace.pid).children()
            first.terminate()

            assert namespace.wait(10) == 128 + signal.SIGTERM
        finally:
            namespace.kill()
