"""A conversation with one server, through the official client."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import httpx2
import trio
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    ElicitResult,
    Implementation,
    PromptListChangedNotification,
    ToolListChangedNotification,
)
from pydantic import BaseModel, ValidationError

from lurus_protocol import VERSION
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.validation import explain
from lurus_server.mcp import oauth
from lurus_server.mcp.calls import MAY_HAVE_RUN, Caller, NotDelivered, ServerFailure, ServerListing
from lurus_server.mcp.config import uses_oauth
from lurus_server.mcp.elicitation import elicit
from lurus_server.mcp.process import Process
from lurus_server.mcp.transports import http_transport, stdio_transport

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer

MAX_LISTED = 5000
_MAX_BARREN_PAGES = 20  # in a row, with new cursors but nothing new on them
_PROMPTS_SECONDS = 3
_RESUBSCRIBE_SECONDS = 10
_REFUSALS = (MCPError, ValidationError, ServerFailure)

T = TypeVar("T")
_caller: ContextVar[Caller] = ContextVar("caller")

# Their records hold addresses and messages unmasked. Failures reach the user as a status instead.
for _name in ("mcp", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class Incoming:
    """What a server sends unasked: word that its lists have changed, and questions for the user."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.stale = False  # it has said that its tools or prompts changed
        self.callers: list[Caller] = []  # of the requests that are under way

    async def notice(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification | PromptListChangedNotification):
            self.stale = True

    async def question(self, context: object, params: BaseModel) -> ElicitResult:
        # An older server does not say which call a question belongs to. Never guess: the answer
        # could confirm the action of another session.
        caller = _caller.get(None)
        if caller not in self.callers:
            caller = self.callers[0] if len(self.callers) == 1 else None
        if caller is None:
            return ElicitResult(action="cancel")
        return ElicitResult.model_validate(await elicit(self.name, _wire_form(params), caller.ask))


@contextlib.asynccontextmanager
async def connect(
    peer: McpServer | Process, name: str, store: oauth.TokenStore, can_answer: bool
) -> AsyncIterator[McpConnection]:
    """Shake hands with a server, and stay connected through the block."""
    incoming, auth = Incoming(name), None
    if not isinstance(peer, Process) and uses_oauth(peer):
        httpx2.URL(peer["url"])  # its error names the fault
        auth = await oauth.authorization(peer, store)

    def new_client(mode: str) -> Client:
        return Client(
            stdio_transport(peer)
            if isinstance(peer, Process)
            else http_transport(peer, auth, store),
            mode=mode,
            client_info=Implementation(name="lurus", version=VERSION),
            cache=None,
            message_handler=incoming.notice,
            elicitation_callback=incoming.question if can_answer else None,
            # A result is only read by the model, and the call has had its effect by then.
            validate_tool_results=False,
        )

    async with contextlib.AsyncExitStack() as stack:
        try:
            # The handshake comes first, since some older servers exit at, or never answer,
            # the probe with which `auto` begins.
            client = await stack.enter_async_context(new_client("legacy"))
        except Exception as error:
            if type(leaf(error)) is not MCPError:
                raise
            client = await stack.enter_async_context(new_client("auto"))
        connection = McpConnection(client, incoming, is_local=isinstance(peer, Process))
        try:
            yield connection
        finally:
            connection.closed = True


class McpConnection:
    """An open connection to one server."""

    def __init__(self, client: Client, incoming: Incoming, *, is_local: bool) -> None:
        self._client, self.incoming, self._is_local = client, incoming, is_local
        self._lost = trio.Event()
        self._failure: BaseException = ServerFailure()
        self.closed = False

    async def watch(self) -> None:
        """Follow the server's changes until a request finds the connection useless, and raise."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._subscribe)
            await self._lost.wait()
            nursery.cancel_scope.cancel()
        raise self._failure

    async def listing(self) -> ServerListing:
        client, offers = self._client, self._client.server_capabilities
        tools = await _all_pages(client.list_tools, "tools") if offers.tools else []
        prompts = []
        if offers.prompts:
            # Some servers claim prompts and have none to list. Their tools are still of use.
            with trio.move_on_after(_PROMPTS_SECONDS), contextlib.suppress(*_REFUSALS):
                prompts = await _all_pages(client.list_prompts, "prompts")
        has_resources = offers.resources is not None
        return ServerListing(tools, prompts, client.instructions or "", has_resources)

    async def call_tool(self, tool: str, arguments: Json) -> Json:
        return _wire_form(await self._client.call_tool(tool, arguments))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[Json]:
        return list(map(_wire_form, (await self._client.get_prompt(name, arguments)).messages))

    async def read_resource(self, uri: str) -> list[Json]:
        return list(map(_wire_form, (await self._client.read_resource(uri)).contents))

    async def list_resources(self, cursor: str | None) -> tuple[list[Json], str | None]:
        """Return a page and the next cursor. The first page holds the templates too."""
        client = self._client
        page = await client.list_resources(cursor=cursor)
        found = list(map(_wire_form, page.resources))
        if page.next_cursor == "":  # which a model could not tell from none
            with contextlib.suppress(MCPError):
                page = await client.list_resources(cursor="")
                found += [each for each in map(_wire_form, page.resources) if each not in found]
        if not cursor:
            with contextlib.suppress(*_REFUSALS):
                found += await _all_pages(client.list_resource_templates, "resource_templates")
        return found, None if page.next_cursor == cursor else page.next_cursor

    async def run(self, request: Callable[[McpConnection], Awaitable[T]], caller: Caller) -> T:
        """Make a request for `caller`. Cancelling this tells the server to stop."""
        if self.closed:
            raise NotDelivered
        self.incoming.callers.append(caller)
        mark = _caller.set(caller)
        try:
            return await request(self)
        except Exception as error:
            cause = explain_failure(error)
            if oauth.lacks_scope(error):  # the server is well, and its other tools may be allowed
                advice = oauth.login_advice(self.incoming.name)
                raise ToolError(f"The server refused the call. {cause} {advice}") from None
            turned_away = isinstance(error, SessionNotFoundError) or oauth.needs_login(error)
            # After a question, the request that failed may not have been the first.
            if (turned_away or _unreachable(error)) and not caller.asked:
                self._failure = error
                self._lost.set()
                raise NotDelivered from None
            # Over HTTP each call has a stream of its own, and the others may be well.
            if self.closed or (isinstance(error, ConnectionClosedError) and self._is_local):
                raise ServerFailure from None
            refused = type(error) is MCPError or isinstance(error, OAuthError)
            raise ToolError(cause if refused else f"{cause} {MAY_HAVE_RUN}") from None
        finally:
            _caller.reset(mark)
            self.incoming.callers.remove(caller)
            caller.leave()

    async def _subscribe(self) -> None:
        """Ask for changes, which servers of 2026-07-28 and later tell only to a subscriber."""
        offers = self._client.server_capabilities
        if not any(each and each.list_changed for each in (offers.tools, offers.prompts)):
            return
        with contextlib.suppress(ListenNotSupportedError):
            while True:
                listening = self._client.listen(tools_list_changed=True, prompts_list_changed=True)
                with contextlib.suppress(SubscriptionLost, MCPError, OAuthError, TimeoutError):
                    async with listening as changes:
                        self.incoming.stale = True  # for the time without a subscription
                        async for _ in changes:
                            self.incoming.stale = True
                await trio.sleep(_RESUBSCRIBE_SECONDS)


async def _all_pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Json]:
    """Follow the cursors until there is none, or until they lead to nothing new."""
    items: dict[str, Json] = {}
    cursor: str | None = None
    followed: set[str] = set()
    barren_pages = 0
    while barren_pages < _MAX_BARREN_PAGES:
        try:
            page = await fetch(cursor=cursor)
        except MCPError:
            if cursor == "":  # the protocol now makes it a cursor, but older servers end with it
                break
            raise
        known = len(items)
        for item in map(_wire_form, getattr(page, field)):
            items.setdefault(item.get("uriTemplate") or item["name"], item)
        if len(items) > MAX_LISTED:
            raise ServerFailure(f"It lists over {MAX_LISTED} {field}. Have it offer fewer.")
        barren_pages = 0 if len(items) > known else barren_pages + 1
        cursor = page.next_cursor
        if cursor is None or (barren_pages and cursor in followed):
            break
        followed.add(cursor)
    return list(items.values())


def _wire_form(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_unset=True)


def leaf(error: BaseException) -> BaseException:
    return leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _unreachable(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)


def explain_failure(error: BaseException) -> str:
    """Return a sentence for the user or the model."""
    error = leaf(error)
    if isinstance(error, ServerFailure):
        return str(error)
    if isinstance(error, OAuthError):
        return oauth.explain(error)
    if isinstance(error, ValidationError):
        return f"Its answer does not follow the protocol: {explain(error)}."
    if isinstance(error, httpx2.InvalidURL):
        return f"Its `url` is wrong ({error}). Correct the entry."
    if type(error) is MCPError:
        return f"The server answered with error {error.code}: {error.message}"
    # httpx2 leaves the text of some errors, such as an untrusted certificate, to their causes.
    root = error
    while cause := root.__cause__ or root.__context__:
        root = leaf(cause)
    detail = str(root) or type(root).__name__
    if _unreachable(error):
        return f"It cannot be reached ({detail}). Check `url`, and that the server runs."
    return f"The connection failed ({detail})."
