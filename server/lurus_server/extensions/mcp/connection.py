"""A conversation with one server, through the official client."""

from __future__ import annotations

import contextlib
import logging
from typing import TYPE_CHECKING

import httpx2
import trio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import Implementation
from pydantic import ValidationError

from lurus_protocol import VERSION
from lurus_server.core.errors import ToolError
from lurus_server.core.validation import explain
from lurus_server.extensions.mcp.process import Process
from lurus_server.extensions.mcp.server import MAY_HAVE_RUN, NotDelivered, ServerFailure
from lurus_server.extensions.mcp.transports import http_transport, stdio_transport

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from pydantic import BaseModel

    from lurus_protocol.common import McpServer
    from lurus_server.core.conversation import Json

MAX_TOOLS = 1000

# Their records hold addresses and messages unmasked. Failures reach the user as a status instead.
for _name in ("mcp", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class McpConnection:
    def __init__(self, client: Client, *, remote: bool) -> None:
        self._client = client
        self._remote = remote
        self._lost = trio.Event()
        self._cause = ""
        self.closed = False

    async def list_tools(self) -> list[Json]:
        tools: list[Json] = []
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            tools += map(_wire_form, page.tools)
            if len(tools) > MAX_TOOLS:
                raise ServerFailure(f"It lists over {MAX_TOOLS} tools. Have it offer fewer.")
            if not (cursor := page.next_cursor):
                break
        return tools

    async def call(self, tool: str, arguments: Json) -> Json:
        """Cancelling this tells the server to stop."""
        if self.closed:
            raise NotDelivered
        try:
            return _wire_form(await self._client.call_tool(tool, arguments))
        except Exception as error:
            cause = explain_failure(error)
            if isinstance(error, SessionNotFoundError) or _unreachable(error):
                self._cause = cause
                self._lost.set()
                raise NotDelivered from None
            # Over HTTP each call has a stream of its own, and the others may be well.
            if self.closed or (isinstance(error, ConnectionClosedError) and not self._remote):
                raise ServerFailure from None
            refused = type(error) is MCPError
            raise ToolError(cause if refused else f"{cause} {MAY_HAVE_RUN}") from None

    async def lost(self) -> str:
        """Waits until a call finds the connection useless, and says why."""
        await self._lost.wait()
        return self._cause


@contextlib.asynccontextmanager
async def connect(peer: McpServer | Process) -> AsyncIterator[McpConnection]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            # The handshake comes first, since some older servers exit at, or never answer, the
            # probe with which `auto` begins.
            client = await stack.enter_async_context(_client(peer, "legacy"))
        except Exception as error:
            if type(_leaf(error)) is not MCPError:
                raise
            client = await stack.enter_async_context(_client(peer, "auto"))
        connection = McpConnection(client, remote=not isinstance(peer, Process))
        try:
            yield connection
        finally:
            connection.closed = True


def _client(peer: McpServer | Process, mode: str) -> Client:
    return Client(
        stdio_transport(peer) if isinstance(peer, Process) else http_transport(peer),
        mode=mode,
        client_info=Implementation(name="lurus", version=VERSION),
        cache=None,
        # A result is only read by the model, and the call has had its effect by then.
        validate_tool_results=False,
    )


def _wire_form(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_unset=True)


def _leaf(error: BaseException) -> BaseException:
    return _leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _unreachable(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)


def explain_failure(error: BaseException) -> str:
    """A sentence for the user or the model."""
    error = _leaf(error)
    if isinstance(error, ServerFailure):
        return str(error)
    if isinstance(error, ValidationError):
        return f"Its answer does not follow the protocol: {explain(error)}."
    if isinstance(error, httpx2.InvalidURL):
        return f"Its `url` is wrong ({error}). Correct the entry."
    if type(error) is MCPError:
        return f"The server answered with error {error.code}: {error.message}"
    # httpx2 leaves the text of some errors, such as an untrusted certificate, to their causes.
    root = error
    while cause := root.__cause__ or root.__context__:
        root = _leaf(cause)
    detail = str(root) or type(root).__name__
    if _unreachable(error):
        return f"It cannot be reached ({detail}). Check `url`, and that the server runs."
    return f"The connection failed ({detail})."
