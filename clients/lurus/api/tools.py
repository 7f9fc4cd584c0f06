"""Offers Python functions as tools, which the daemon calls back over the pipe."""

from __future__ import annotations

import atexit
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import anyio.to_thread

if TYPE_CHECKING:
    from lurus_protocol.requests import ClientTool


_on_threads: set[object] = set()
"""A token for each plain callback that is running."""


async def call_back(function: Callable[[Any], Any], argument: object) -> Any:
    """Call a user's function. A plain one may block, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(argument)

    def call() -> Any:
        _on_threads.add(call)
        try:
            return function(argument)
        finally:
            _on_threads.remove(call)

    result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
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

    Only a `read_only` tool is offered in ask and plan modes.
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

    async def call(self, input_: dict[str, Any]) -> dict[str, object]:
        """Call the function and return the response's fields. An exception goes to the model."""
        from pydantic_core import to_json

        try:
            # Validating against a function calls it.
            value = await call_back(self._adapter.validate_python, input_)
            text = value if isinstance(value, str) else to_json(value, fallback=str).decode()
        except Exception as error:
            return {"output": f"{type(error).__name__}: {error}", "isError": True}
        return {"output": text}
