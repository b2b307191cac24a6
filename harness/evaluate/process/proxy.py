"""An object with an interface's methods, each of which becomes a request to a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Request:
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reply: TypeAdapter[Any]


class _Proxy:
    def __init__(self, interface: type, deliver: Callable[[Request], Any]) -> None:
        self._interface, self._deliver = interface, deliver

    def __getattr__(self, method: str) -> Callable[..., Any]:
        reply = _reply_of(getattr(self._interface, method))
        return lambda *args, **kwargs: self._deliver(Request(method, args, kwargs, reply))


def proxy(interface: type, deliver: Callable[[Request], Any]) -> Any:
    """Return a stand-in for `interface`. Annotate it as that, so that its calls are checked."""
    return _Proxy(interface, deliver)


@cache
def _reply_of(method: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(method)["return"])
