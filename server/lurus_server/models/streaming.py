"""One request, and its answer passed on as it arrives."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from lurus_server.models.base import ModelError
from lurus_server.models.failures import MAX_ERROR_BYTES, broken, http_failure
from lurus_server.models.http.connection import Broken

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus_server.models.base import Listener
    from lurus_server.models.endpoint import Endpoint
    from lurus_server.models.http.connection import HttpConnection
    from lurus_server.models.parsing import Kind, Parser

# A model may think in silence for long, while its server shows that it is alive.
KEPT_ALIVE_STALLS = 6


async def exchange(
    endpoint: Endpoint,
    path: str,
    body: list[bytes],
    parser: Parser,
    listener: Listener,
    stall_seconds: float,
    inspect: Callable[[bytes], Awaitable[None]],
) -> None:
    """Sends a request and streams its answer until `parser` is finished, or raises ModelError.

    `inspect` sees the answer's first bytes, and can raise before anything is passed on.
    """
    progressed = trio.current_time()
    deadline = progressed + stall_seconds
    connection = None
    try:
        with trio.fail_at(deadline):
            connection = await endpoint.request(path, body)
            data = await (connection.read() if parser.bare_json else _start(connection))
        await inspect(data)
        while True:
            size = parser.size
            await _pass_on(parser.feed(data), listener)
            if parser.error:
                raise parser.error
            if parser.finished:
                return
            # Only waits on the network are under the deadline: a slow client is no stalled model.
            now = trio.current_time()
            progressed = now if parser.size > size else progressed
            deadline = min(now + stall_seconds, progressed + KEPT_ALIVE_STALLS * stall_seconds)
            with trio.fail_at(deadline):
                data = await connection.read()
    except (ModelError, Broken, trio.TooSlowError) as error:
        await _pass_on(parser.flush(last=True), listener)
        failure = _to_model_error(error, deadline - progressed)
        failure.received = sum(len(draft.text) for draft in parser.drafts)
        raise endpoint.without_secrets(failure) from None
    finally:
        if connection:
            endpoint.pool.release(connection, answered=parser.finished)


def _to_model_error(error: Exception, stall_seconds: float) -> ModelError:
    if isinstance(error, trio.TooSlowError):
        return ModelError(
            "stream_stalled",
            f"The model made no progress for {stall_seconds:.4g} s. If it needs longer, raise "
            "stallSeconds for its provider in the user settings.",
            retryable=True,
        )
    return error if isinstance(error, ModelError) else broken(str(error))


async def _start(connection: HttpConnection) -> bytes:
    """Returns the first bytes of the body, unless it is a web page or a JSON document."""
    data = await connection.read()
    if data.lstrip()[:1] not in (b"{", b"[", b"<"):
        return data
    response = connection.response
    body = (data + await connection.read_up_to(MAX_ERROR_BYTES)).decode(errors="replace")
    if '"error"' in body:
        raise http_failure(response.status, response.headers, body)
    raise ModelError(
        "model_rejected",
        "The server answered with a page or document, not a stream of events. Check that the "
        "address is that of a model API, ending in /v1.",
    )


async def _pass_on(fragments: list[tuple[Kind, str]], listener: Listener) -> None:
    for kind, text in fragments:
        await (listener.text if kind == "text" else listener.thinking)(text)
