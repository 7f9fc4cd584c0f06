"""The streams that the official client talks through.

Its own stdio transport would spawn a child that our watchdog does not know, and its HTTP one may
hold up a cancellation or an exit for five seconds.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio
import httpx2
import trio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.client.oauth import Challenge, OAuthError
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, jsonrpc_message_adapter

from lurus_protocol import codec
from lurus_server.mcp.oauth import TokenStore, explain_scopes
from lurus_server.mcp.process import MAX_MESSAGE_BYTES, Process

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

    from lurus_protocol.common import McpServer

_CONNECT_SECONDS = 10
_FAREWELL_SECONDS = 0.5
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)
_HINTS = {
    401: ": put a valid token in `headers`, or take it out and use `lurus mcp login`",
    404: ": check `url`",
    405: ": check that `url` is its streamable HTTP address",
}


@contextlib.asynccontextmanager
async def stdio_transport(process: Process) -> AsyncIterator[TransportStreams]:
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def read() -> None:
        with contextlib.suppress(*_GONE):
            async for line in process.lines:
                if message := _parse(line):
                    await deliver.send(message)
                elif line:
                    process.log(line + b"\n")

    async def write(item: SessionMessage) -> None:
        message = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
        await process.send(codec.encode(message))

    with deliver, incoming:
        async with _queue(write) as outgoing, trio.open_nursery() as nursery:
            nursery.start_soon(read)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


def _parse(line: bytes) -> SessionMessage | None:
    """Return a line's message, or None if it is something else, such as a log record."""
    fields = {}
    with contextlib.suppress(ValueError):
        fields = codec.loads(line.decode("utf-8-sig", "replace"))
        return SessionMessage(jsonrpc_message_adapter.validate_python(fields, by_name=False))
    if "method" not in fields and not fields.keys().isdisjoint(("jsonrpc", "result")):
        # Its request would otherwise wait until the deadline.
        error = {"code": PARSE_ERROR, "message": "The answer does not follow the protocol."}
        with contextlib.suppress(ValueError):
            answer = {"jsonrpc": "2.0", "id": fields.get("id"), "error": error}
            return SessionMessage(jsonrpc_message_adapter.validate_python(answer))
    return None


@contextlib.asynccontextmanager
async def http_transport(
    server: McpServer, auth: httpx2.Auth | None, store: TokenStore
) -> AsyncIterator[TransportStreams]:
    session: dict[str, str] = {}

    async def inspect(response: httpx2.Response) -> None:
        status, posted = response.status_code, response.request.method == "POST"
        if MCP_SESSION_ID in response.headers:
            session[MCP_SESSION_ID] = response.headers[MCP_SESSION_ID]
        challenge = Challenge.from_response(response, server["url"])
        if auth and challenge:
            if challenge.insufficient_scope:
                await store.want_scopes(server["url"], challenge.scopes)
            return  # it refreshes the token, or says that a login is due
        if posted and challenge and challenge.insufficient_scope:
            raise OAuthError(f"{explain_scopes(challenge)} Put a wider token in `headers`")
        if status in (400, 404) and MCP_SESSION_ID in response.request.headers:
            # The protocol says 404 for a forgotten session, but the reference server says 400.
            response.status_code = 404
        elif status >= 400 and posted and b'"jsonrpc"' not in await response.aread():
            # The client would report these without their status.
            if status == 403:  # the request has not run, and the connection is sound
                whose = "your account" if auth else "the token in `headers`"
                raise OAuthError(f"The server refused with HTTP 403: check what {whose} may do")
            raise httpx2.RequestError(f"HTTP {status}{_HINTS.get(status, '')}")

    # In a thread, since loading the trusted certificates takes tens of milliseconds.
    http = await trio.to_thread.run_sync(
        partial(
            httpx2.AsyncClient,
            headers=server.get("headers"),
            auth=auth,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"response": [inspect]},
        )
    )
    transport = streamable_http_client(
        server["url"],
        http_client=http,
        terminate_on_close=False,
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    try:
        async with transport as (incoming, direct), _queue(direct.send) as outgoing:
            yield incoming, outgoing
    finally:
        with trio.move_on_after(_FAREWELL_SECONDS, shield=True):
            if session:
                with contextlib.suppress(httpx2.HTTPError, OAuthError):
                    await http.delete(server["url"], headers=session)
        with trio.move_on_after(_FAREWELL_SECONDS, shield=True):
            await http.aclose()


@contextlib.asynccontextmanager
async def _queue(
    send: Callable[[SessionMessage], Awaitable[None]],
) -> AsyncIterator[MemoryObjectSendStream[SessionMessage]]:
    """Give a stream that never makes the client wait, which it would do even when cancelled."""
    outgoing, waiting = anyio.create_memory_object_stream[SessionMessage](math.inf)

    async def forward() -> None:
        with contextlib.suppress(*_GONE):
            async for message in waiting:
                await send(message)

    with outgoing, waiting:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(forward)
            yield outgoing
            nursery.cancel_scope.cancel()
