"""How the blocking client waits. This is the only module here that is not generated."""

import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def blocking(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    return function(*arguments)
