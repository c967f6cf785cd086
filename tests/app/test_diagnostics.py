import json
import subprocess
import sys

# As aiokafka does when a commit is cancelled and its connection is then closed.
ABANDONS_A_TASK = """
import asyncio
from tidebook.app.service.diagnostics import configure_logging

async def commit():
    raise ConnectionError("closed")

async def main():
    asyncio.create_task(commit())
    await asyncio.sleep(0.01)

configure_logging(as_json=True)
asyncio.run(main())
"""


def test_what_a_library_logs_is_one_json_line_too():
    done = subprocess.run([sys.executable, "-c", ABANDONS_A_TASK], capture_output=True, text=True, check=True)

    (line,) = map(json.loads, done.stderr.splitlines())
    assert (line["level"], line["library"]) == ("error", "asyncio")
    assert "ConnectionError: closed" in line["exception"]
