"""Logging in to a remote server, with the official client's OAuth and our credentials file.

The client refreshes tokens itself. It takes a lease in the store first, so that of two daemons only
one spends a refresh token.

A session never opens a browser. So when a server refuses a call for want of a scope, the scope is
stored, and the next login asks for it along with those of the last.
"""

from __future__ import annotations

import contextlib
import hashlib
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    Tokens,
    UserAuth,
    authorize_in_browser,
)

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.config.mcp_entries import tokens_in
from lurus_server.core.text import one_line
from lurus_server.secrets.masking import Secrets

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer
    from lurus_server.config.formats import StoredLogin

LOGIN_SECONDS = 300
_WANTED_SECONDS = 86400


class TokenStore:
    """The client's `OAuthStore`. Every token that passes through it is masked from then on."""

    def __init__(self, home: Home, secrets: Secrets) -> None:
        self._file, self._secrets = home.credentials, secrets

    async def get(self, key: StoreKey, /) -> str | None:
        stored = _unexpired(self._file.read().get("mcpLogins", {})).get(str(key))
        return self._masked(stored["value"]) if stored else None

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        async with self._file.edit() as credentials:
            logins = credentials["mcpLogins"] = _unexpired(credentials.get("mcpLogins", {}))
            name = str(key)
            if (logins[name]["value"] if name in logins else None) != expected:
                return False
            logins.pop(name, None)
            if value is not None:
                logins[name] = {"value": self._masked(value)}
                if ttl is not None:
                    logins[name]["expiresAt"] = time.time() + ttl
        return True

    async def want_scopes(self, url: str, scopes: Sequence[str]) -> None:
        """Keep the scopes that a server has asked for, for the next login."""
        with contextlib.suppress(LurusError):  # the refusal matters more than a full disk
            async with self._file.edit() as credentials:
                logins = credentials["mcpLogins"] = _unexpired(credentials.get("mcpLogins", {}))
                earlier = (
                    logins[key]["value"].split() if (key := _wanted_key(url)) in logins else []
                )
                value = " ".join(dict.fromkeys([*earlier, *scopes]))
                logins[key] = {"value": value, "expiresAt": time.time() + _WANTED_SECONDS}

    async def take_wanted_scopes(self, url: str) -> str:
        """Return them once, so that a scope which cannot be had fails only one login."""
        async with self._file.edit() as credentials:
            logins = credentials["mcpLogins"] = _unexpired(credentials.get("mcpLogins", {}))
            wanted = logins.pop(_wanted_key(url), None)
        return wanted["value"] if wanted else ""

    def _masked(self, value: str) -> str:
        self._secrets.add(tokens_in(value))
        return value


class _Steps(OAuthSteps):
    """The client's steps, with a refresh that names the granted scopes."""

    async def refresh(self, ctx: StepContext, tokens: Tokens, /, **params: str | None) -> Tokens:
        # RFC 6749 leaves them optional. Microsoft Entra needs them, and some issuers take none.
        if tokens.scopes:
            try:
                return await super().refresh(ctx, tokens, **params, scope=" ".join(tokens.scopes))
            except OAuthError as error:
                if error.error_code not in ("invalid_request", "invalid_scope"):
                    raise
        return await super().refresh(ctx, tokens, **params)


def _wanted_key(url: str) -> str:
    return f"wanted-scopes/{hashlib.sha256(url.encode()).hexdigest()}"


def _unexpired(logins: dict[str, StoredLogin]) -> dict[str, StoredLogin]:
    now = time.time()
    return {key: each for key, each in logins.items() if each.get("expiresAt", now) >= now}


async def authorization(
    server: McpServer, store: TokenStore, *, discover: bool = False
) -> UserAuth:
    """Return what signs a server's requests. With `discover`, it is fit for a new login."""
    url, options = server["url"], server.get("oauth", {})

    def auth(client: RegisteredClient | None) -> UserAuth:
        # A client that was registered by hand has one fixed address to return to.
        port = options.get("callbackPort", 0)
        settings = ServerSettings(
            client=client,
            scopes=options.get("scopes"),
            redirect_uri=f"http://localhost:{port}/callback" if client or port else None,
            allow_fixed_redirect_uri=bool(client or port),
        )
        app = OAuthApp("lurus", store=store, server_settings={url: settings}, steps=_Steps())
        return app.auth(url, user_id="lurus")

    plain = auth(None)
    if "clientId" not in options:
        return plain
    # Outside a login, the secret goes only to the issuer at which the user logged in.
    source = await (plain.discover() if discover else plain.get_tokens())
    if source is None:
        return plain
    issuer, secret = source.authorization_server.issuer, options.get("clientSecret")
    client = RegisteredClient(issuer=issuer, client_id=options["clientId"], client_secret=secret)
    return auth(client)


async def log_in(
    server: McpServer, store: TokenStore, show: Callable[[str], Awaitable[None]]
) -> None:
    """Have `show` send the user to an address, and store the tokens that come of it."""
    try:
        auth = await authorization(server, store, discover=True)
        challenge = None
        if scopes := await store.take_wanted_scopes(server["url"]):
            params = {"error": "insufficient_scope", "scope": scopes}
            challenge = Challenge(server_url=server["url"], params=params)
        await authorize_in_browser(auth, challenge, open_url=show, timeout=LOGIN_SECONDS)
    except (OAuthError, ValueError) as error:
        raise LurusError("auth_failed", f"The login failed. {explain(error)}") from None


async def log_out(server: McpServer, store: TokenStore) -> None:
    """Forget a server's tokens, and ask their issuer to revoke them."""
    try:
        auth = await authorization(server, store)
        await auth.delete_tokens()
    except (OAuthError, ValueError) as error:
        raise LurusError("auth_failed", f"The logout failed. {explain(error)}") from None


def needs_login(error: BaseException) -> bool:
    return isinstance(error, AuthorizationRequiredError) or (
        isinstance(error, OAuthError) and error.reason == "new_token_rejected"
    )


def lacks_scope(error: BaseException) -> bool:
    return isinstance(error, AuthorizationRequiredError) and error.reason == "insufficient_scope"


def login_advice(name: str) -> str:
    return f"Run `lurus mcp login {shlex.quote(name)}`."


def explain_scopes(challenge: Challenge | None) -> str:
    scopes = one_line(" ".join(challenge.scopes)) if challenge else ""
    return f"It needs a scope that was not granted{f': {scopes}' if scopes else ''}."


def explain(error: Exception) -> str:
    """Return a sentence for the user."""
    if isinstance(error.__cause__, LurusError):  # from the store
        return error.__cause__.message
    if isinstance(error, AuthorizationRequiredError) and lacks_scope(error):
        return explain_scopes(error.challenge)
    if isinstance(error, OAuthUnavailableError):
        return f"{error}. Check that the server and its issuer can be reached, then try again."
    if isinstance(error, PreRegistrationRequiredError):
        problem = f"{error.issuer} takes only clients that were registered by hand."
        return f"{problem} Register one, and give its `clientId` under `oauth` in the entry."
    problem, detail = str(error).rstrip("."), getattr(error, "description", None)
    return f"{problem} ({detail})." if detail else f"{problem}."
