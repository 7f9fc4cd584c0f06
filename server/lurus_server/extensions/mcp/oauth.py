"""Logging in to a remote server, with the official client's OAuth and our credentials file.

The client refreshes tokens itself. It takes a lease in the store first, so that of two daemons only
one spends a refresh token.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    authorize_in_browser,
)

from lurus_protocol.errors import LurusError
from lurus_server.extensions.mcp.tokens import tokens_in

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcp.client.oauth import StoreKey, UserAuth

    from lurus_protocol.common import McpServer
    from lurus_server.config.formats import StoredLogin
    from lurus_server.config.home import Home
    from lurus_server.secrets.masking import Secrets

LOGIN_SECONDS = 300


class TokenStore:
    """Is the client's `OAuthStore`. Every token that passes through it is masked from then on."""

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

    def _masked(self, value: str) -> str:
        self._secrets.add(tokens_in(value))
        return value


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
        app = OAuthApp("lurus", store=store, server_settings={url: settings})
        return app.auth(url, user_id="lurus")

    plain = auth(None)
    if "clientId" not in options:
        return plain
    # Outside a login, the secret goes only to the issuer at which the user logged in.
    source = await (plain.discover() if discover else plain.get_tokens())
    if source is None:
        return plain
    issuer, secret = source.authorization_server.issuer, options.get("clientSecret")
    return auth(
        RegisteredClient(issuer=issuer, client_id=options["clientId"], client_secret=secret)
    )


async def log_in(
    server: McpServer, store: TokenStore, show: Callable[[str], Awaitable[None]]
) -> None:
    """Have `show` send the user to an address, and store the tokens that come of it."""
    try:
        auth = await authorization(server, store, discover=True)
        await authorize_in_browser(auth, open_url=show, timeout=LOGIN_SECONDS)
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


def explain(error: Exception) -> str:
    """Return a sentence for the user."""
    if isinstance(error.__cause__, LurusError):  # from the store
        return error.__cause__.message
    if isinstance(error, OAuthUnavailableError):
        return f"{error}. Check that the server and its issuer can be reached, then try again."
    if isinstance(error, PreRegistrationRequiredError):
        problem = f"{error.issuer} takes only clients that were registered by hand."
        return f"{problem} Register one, and give its `clientId` under `oauth` in the entry."
    detail = getattr(error, "description", None)
    return f"{str(error).rstrip('.')}{f' ({detail})' if detail else ''}."
