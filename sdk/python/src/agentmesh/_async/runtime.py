"""How the asynchronous client waits. The blocking client has a module of its own for this."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


async def sleep(seconds: float) -> None:
    await anyio.sleep(seconds)


async def blocking(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call a function that blocks, without holding up the event loop."""
    return await anyio.to_thread.run_sync(function, *arguments)
