"""Requests to one provider's address with its key, and their answers as they arrive."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from lurus_protocol import VERSION, codec
from lurus_server.models.accounts import checked_address
from lurus_server.models.base import Listener, ModelError
from lurus_server.models.company import clouds
from lurus_server.models.company.tokens import TokenSource
from lurus_server.models.credentials import header_secrets, key_headers, own_headers
from lurus_server.models.failures import MAX_ERROR_BYTES, REMEDIES, Refusal, broken, http_failure
from lurus_server.models.formats.parsing import Kind, StreamParser
from lurus_server.models.http.connection import Broken, HttpConnection
from lurus_server.models.http.pool import Pool
from lurus_server.models.http.routes import BaseUrl, Origin
from lurus_server.models.providers import Provider
from lurus_server.models.rate_limits import rate_limits
from lurus_server.secrets.values import Word

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
STALL_SECONDS = 300
# A model may think in silence for long, while its server shows that it is alive.
KEPT_ALIVE_STALLS = 6
_SILENT_SHARE = 0.2  # of the stall limit, after which the user is told
_ERROR_BODY_SECONDS = 5


class _StallClock:
    """The time that an answer has made no progress.

    Only a wait for the network can run out, since a slow client is no stalled model.
    """

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._progressed = trio.current_time()
        self._is_running = False
        self.allowed = stall_seconds  # from the last progress to the end of the latest wait

    def note_progress(self) -> None:
        self._progressed = trio.current_time()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Raise TooSlowError at the limit."""
        idle = trio.current_time() - self._progressed
        self.allowed = min(idle + self._stall_seconds, KEPT_ALIVE_STALLS * self._stall_seconds)
        self._is_running = True
        with trio.fail_at(self._progressed + self.allowed):
            yield
        self._is_running = False

    async def report_silence(self, listener: Listener) -> None:
        seconds = max(self._stall_seconds * _SILENT_SHARE, 1)
        while True:
            since = self._progressed if self._is_running else trio.current_time()
            await trio.sleep_until(since + seconds)
            if self._is_running and self._progressed <= since:
                listener.silent(seconds)
                return


class Endpoint:
    """A provider's address and key, ready for requests."""

    def __init__(
        self, provider: Provider, url: str, key: str | TokenSource | None, pool: Pool
    ) -> None:
        self.provider, self._url, self._pool = provider, url, pool
        self._key = key if isinstance(key, str) else ""
        self._tokens = None if isinstance(key, str) else key
        self._own_headers = own_headers(provider)

    @property
    def address(self) -> BaseUrl:
        """Return the address. A cloud's may depend on what `prepare` fetches."""
        if not self.provider.cloud:
            return checked_address(self._url)
        token = self._tokens.token if self._tokens else None
        return checked_address(clouds.address(self.provider, self._url, token))

    async def prepare(self) -> None:
        """Fetch or renew the credential now, so that the wait counts against no request."""
        if self._tokens:
            await self._tokens.get()

    async def exchange(
        self,
        path: str,
        body: list[bytes],
        parser: StreamParser,
        listener: Listener,
        inspect: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """Send a request, and pass its answer on until `parser` is finished. Raise ModelError.

        `inspect` sees the answer's first bytes, and can raise before anything is passed on.
        """
        clock = _StallClock(self.provider.settings.get("stallSeconds", STALL_SECONDS))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(clock.report_silence, listener)
                await self._exchange(path, body, parser, listener, inspect, clock)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:  # of the exchange's own exception, or of a cancel
            raise group.exceptions[0] from None

    async def _exchange(
        self,
        path: str,
        body: list[bytes],
        parser: StreamParser,
        listener: Listener,
        inspect: Callable[[bytes], Awaitable[None]],
        clock: _StallClock,
    ) -> None:
        connection = None
        try:
            with clock.running():
                connection = await self._request(path, body)
                listener.rate_limits(rate_limits(connection.response.headers))
                data = await (connection.read() if parser.bare_json else _first_bytes(connection))
            await inspect(data)
            while True:
                size = parser.size
                await _pass_on(parser.feed(data), listener)
                if parser.error:
                    raise parser.error
                if parser.finished:
                    return
                if parser.size > size:
                    clock.note_progress()
                with clock.running():
                    data = await connection.read()
        except (ModelError, Broken, trio.TooSlowError) as error:
            await _pass_on(parser.flush(last=True), listener)
            failure = _to_model_error(error, clock.allowed)
            failure.received = sum(len(draft.text) for draft in parser.drafts)
            if not connection or error is parser.error:  # or else they were told above
                listener.rate_limits(failure.limits)
            raise self._without_secrets(failure) from None
        finally:
            if connection:
                self._pool.release(connection, answered=parser.finished)

    async def fetch(self, path: str, body: object = None, query: str = "") -> Any:
        """Return the JSON document that a GET, or with `body` a POST, is answered with."""
        connection = await self._request(path, [codec.dumps(body)] if body else None, query)
        try:
            return codec.loads(await connection.read_up_to(MAX_DOCUMENT_BYTES))
        finally:
            self._pool.release(connection)

    async def _request(
        self, path: str, body: list[bytes] | None, query: str = ""
    ) -> HttpConnection:
        """Send a request, and return a connection with a successful response to read.

        The caller releases it.
        """
        address = self.address
        origin, target = address.origin, address.target(path, query)
        if not (tokens := self._tokens):
            headers = key_headers(self.provider, self._key) if self._key else {}
            return await self._send(origin, target, headers, body)
        url = f"{'https' if origin.secure else 'http'}://{origin.host_header}{target}"
        token, renewed = await tokens.get(), False
        while True:
            headers = await tokens.headers(self.provider, token, url, body)
            try:
                return await self._send(origin, target, headers, body)
            except ModelError as error:
                if error.code != "auth_failed":
                    raise
                error.message = error.message.replace(REMEDIES[error.code], tokens.remedy)
                # It may have expired early, or been revoked.
                if renewed or (fresh := await tokens.get(refused=token)) == token:
                    raise self._without_secrets(error) from None
                token, renewed = fresh, True

    async def _send(
        self, origin: Origin, target: str, credentials: dict[str, str], body: list[bytes] | None
    ) -> HttpConnection:
        headers = {
            "user-agent": f"lurus/{VERSION}",
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        if self.provider.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        headers |= credentials | self._own_headers
        connection = await self._pool.request(origin, target, headers, body)
        response = connection.response
        if response.status < 300:
            return connection
        received = bytearray()
        try:
            with trio.move_on_after(_ERROR_BODY_SECONDS), contextlib.suppress(Broken):
                while len(received) < MAX_ERROR_BYTES and (data := await connection.read()):
                    received += data
        finally:
            self._pool.release(connection)
        text = received[:MAX_ERROR_BYTES].decode(errors="replace")
        raise self._without_secrets(http_failure(response.status, response.headers, text))

    def _without_secrets(self, error: ModelError) -> ModelError:
        """Remove credentials from an error, since servers quote the key that they refuse."""
        keys = self._tokens.secrets if self._tokens else [self._key]
        for each in (*keys, *header_secrets(self.provider)):
            secret = each.text if isinstance(each, Word) else each
            # Keyless servers get stand-ins such as "x", which are part of any message.
            if len(secret) >= 6:
                error.message = error.message.replace(secret, "[key]")
                if isinstance(error, Refusal):
                    error.detail = error.detail.replace(secret, "[key]")
                    error.advice = error.advice.replace(secret, "[key]")
        error.args = (error.message,)
        return error


def _to_model_error(error: Exception, stall_seconds: float) -> ModelError:
    if isinstance(error, trio.TooSlowError):
        return ModelError(
            "stream_stalled",
            f"The model made no progress for {stall_seconds:.4g} s. If it needs longer, raise "
            "stallSeconds for its provider in the user settings.",
            retryable=True,
        )
    return error if isinstance(error, ModelError) else broken(str(error))


async def _first_bytes(connection: HttpConnection) -> bytes:
    """Return the first bytes of the body, unless it is a web page or a JSON document."""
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
