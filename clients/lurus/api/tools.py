"""Offers Python functions as tools, which the daemon calls back over the pipe."""

from __future__ import annotations

import atexit
import base64
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import anyio.to_thread

if TYPE_CHECKING:
    from lurus_protocol.requests import ClientTool

_RESTARTED = (
    "The program that runs this tool restarted during the call, so its outcome is unknown. "
    "Check whether it took effect before you call it again."
)
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}
_MAX_IMAGES = 20

_on_threads: set[object] = set()
"""A token for each plain callback that is running."""


async def call_back(function: Callable[[Any], Any], argument: object) -> Any:
    """Call a user's function. A plain one may block, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(argument)

    def call() -> list[Any]:
        _on_threads.add(call)
        try:
            return [function(argument)]  # trio refuses a bare coroutine from a thread
        finally:
            _on_threads.remove(call)

    # Callbacks that wait for people must not use up the threads that other sessions need.
    own_limit = anyio.CapacityLimiter(1)
    [result] = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=own_limit)
    return await result if inspect.isawaitable(result) else result


@atexit.register
def _release_stdin() -> None:
    """Let the interpreter exit while an abandoned callback still waits in `input()`.

    That callback holds the lock of stdin's buffer, and Python aborts if it cannot take the lock to
    close the buffer. It does not try once the file underneath is closed. Descriptor 0 stays open.
    """
    if _on_threads and sys.__stdin__:
        cast("Any", sys.__stdin__.buffer).raw.close()


class Tool:
    """A function that the model may call. Its annotations are the schema, and are enforced.

    Only a `read_only` tool is offered in ask and plan modes, and run again if the program
    restarts during a call. It may return the bytes of an image, alone or in a list.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
    ) -> None:
        from pydantic import TypeAdapter

        self._adapter: TypeAdapter[Any] = TypeAdapter(cast("Any", function))
        self.name = name or function.__name__
        schema = self._adapter.json_schema()
        if schema.get("type") != "object":
            raise TypeError(f"The tool {self.name} must take all of its arguments by keyword.")
        self.declaration: ClientTool = {
            "name": self.name,
            "description": description or inspect.getdoc(function) or self.name,
            "inputSchema": schema,
            "readOnly": read_only,
        }

    async def call(self, input_: dict[str, Any], *, repeated: bool = False) -> dict[str, object]:
        """Call the function and return the response's fields. An exception goes to the model."""
        if repeated and not self.declaration["readOnly"]:
            return {"output": _RESTARTED, "isError": True}
        try:
            # Validating against a function calls it.
            return _response_of(await call_back(self._adapter.validate_python, input_))
        except Exception as error:
            return {"output": f"{type(error).__name__}: {error}", "isError": True}


def tools_by_name(given: Sequence[Tool | Callable[..., object]]) -> dict[str, Tool]:
    tools = [tool if isinstance(tool, Tool) else Tool(tool) for tool in given]
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        raise ValueError("Two tools have one name. Rename one: lurus.Tool(function, name=...).")
    return by_name


def _response_of(value: object) -> dict[str, object]:
    parts = value if isinstance(value, list | tuple) else [value]
    images = [_image_of(part) for part in parts if _media_type(part)]
    if not images:
        return {"output": _text_of(value)}
    if len(images) > _MAX_IMAGES:
        raise ValueError(f"The tool returned {len(images)} images, and {_MAX_IMAGES} are allowed.")
    texts = [_text_of(part) for part in parts if not _media_type(part)]
    return {"output": "\n".join(texts), "images": images}


def _text_of(value: object) -> str:
    from pydantic_core import to_json

    if isinstance(value, bytes | bytearray) and value.decode(errors="replace").encode() != value:
        raise ValueError("The tool returned neither a text nor a PNG, JPEG, GIF or WebP image.")
    return value if isinstance(value, str) else to_json(value, fallback=str).decode()


def _media_type(part: object) -> str | None:
    if not isinstance(part, bytes | bytearray):
        return None
    return next((name for name, start in _SIGNATURES.items() if re.match(start, part)), None)


def _image_of(part: Any) -> dict[str, object]:
    data = base64.b64encode(part).decode()
    return {"type": "image", "mediaType": _media_type(part), "data": data}
