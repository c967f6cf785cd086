"""A small Python runtime for warm pools. It starts with no function, and loads the one that it is told to.

    python runtime.py                 waits for POST /v2/specialize, as Fission's environments do
    python runtime.py FILE ENTRY      loads that function as it starts, as an ordinary server would

A function takes the request's path and body, and returns text or bytes. Each call has a thread of its own.
"""

import asyncio
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

try:
    from aiohttp import web
except ImportError:
    # Tidebook names its own Python, which has aiohttp. Its packages are then the ones that a function can import.
    python = os.environ.pop("TIDEBOOK_PYTHON", "")
    if not python:
        raise
    print(f"{sys.executable} has no aiohttp, so this runs on {python}.", file=sys.stderr, flush=True)
    os.execv(python, [python, *sys.argv])

# The longest request line or header that Tidebook's gateway passes on.
MAX_LINE_BYTES = 2**18
# Threads are made only as calls overlap. `requests-per-pod` is what limits them.
threads = ThreadPoolExecutor(max_workers=10_000)
functions: list[Callable[[str, bytes], str | bytes]] = []


def load(location: str, entry: str) -> None:
    module_name, _, name = (entry or "main").rpartition(".")
    path = Path(location)
    file = path / f"{(module_name or 'main').replace('.', '/')}.py" if path.is_dir() else path
    sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location(module_name or "main", file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    functions[:] = [getattr(module, name)]


def call(path: str, body: bytes) -> web.Response:
    try:
        if path == "/v2/specialize":
            request = json.loads(body)
            load(request["filepath"], request["functionName"])
            return web.Response()
        if not functions:
            return web.Response(status=500, text="No function is loaded.\n")
        answer = functions[0](path, body)
        return web.Response(text=answer) if isinstance(answer, str) else web.Response(body=memoryview(answer))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return web.Response(status=500, text=f"{type(error).__name__}: {error}\n")


async def handle(request: web.Request) -> web.Response:
    body = await request.read()
    if request.transport is None:
        raise ConnectionResetError("The caller has gone.")
    # aiohttp closes when the caller hangs up, which the gateway would take for a free slot while the thread works on.
    # A second handle keeps the connection open until the function has returned.
    with request.transport.get_extra_info("socket").dup():
        return await asyncio.get_running_loop().run_in_executor(threads, call, request.raw_path, body)


if __name__ == "__main__":
    # Cached bytecode is checked by its time in whole seconds, so it could hide a quick edit.
    sys.dont_write_bytecode = True
    if sys.argv[1:]:
        load(sys.argv[1], sys.argv[2])
    # A function gets the body as it was sent, whatever its size and encoding.
    options = {"auto_decompress": False, "max_line_size": MAX_LINE_BYTES, "max_field_size": MAX_LINE_BYTES}
    app = web.Application(client_max_size=sys.maxsize, handler_args=options)
    app.router.add_route("*", "/{path:(?s:.*)}", handle)
    # A pod is drained before it gets SIGTERM, so that may end it at once, even with a call that hangs.
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), handle_signals=False, print=None)
