import asyncio

import uvloop


def pytest_asyncio_loop_factories(config, item):
    """The service runs on uvloop, whose transports differ from asyncio's in how they close."""
    if getattr(item.module, "ON_UVLOOP", False):
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}
