"""An MCP server behind an OAuth authorization server, both the official SDK's, on loopback.

Its user agrees to everything. Refresh tokens rotate, and a second use of one is refused. It prints
its port. POST /state takes `expire`, `forget` or `refuse`, and returns the grants that it has made.
With the argument `scoped`, a refresh must name its scopes and the tool `erase` needs `write`; with
`plain-refresh`, a refresh must not name them.
"""

import secrets
import socket
import sys
import time
from urllib.parse import parse_qs

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse


class ByHand(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri):
        assert (redirect_uri.host, redirect_uri.path) == ("localhost", "/callback")
        return redirect_uri


class Authority:
    def __init__(self):
        self.codes, self.access, self.refresh, self.grants = {}, {}, {}, []
        self.refusing = False
        self.clients = {
            "by-hand": ByHand(
                client_id="by-hand",
                client_secret="hand-secret-7Hq2Lw9x",
                token_endpoint_auth_method="client_secret_post",
            )
        }

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_urlsafe()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 600,
            client_id=client.client_id,
            **fields,
        )
        answer = {"error": "access_denied"} if self.refusing else {"code": code}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **answer)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, "code", authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        await anyio.sleep(0.3)  # long enough for a second daemon to try the same
        return self._issue(client, "refresh", scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.grants.append("revoked")
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, grant, scopes):
        self.grants.append(grant)
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        common = {"client_id": client.client_id, "scopes": scopes, "resource": f"{ORIGIN}/mcp"}
        self.access[access] = AccessToken(token=access, **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
authority = Authority()
server = MCPServer(
    "guarded",
    auth_server_provider=authority,
    auth=AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/mcp",
        validate_token_resource=True,
        required_scopes=["read"] if {"scoped", "plain-refresh"} & set(sys.argv) else None,
        client_registration_options=ClientRegistrationOptions(enabled="closed" not in sys.argv),
        revocation_options=RevocationOptions(enabled=True),
    ),
)


@server.tool()
def whoami() -> str:
    return f"You are {get_access_token().token}"


@server.tool()
def erase() -> str:
    return f"Erased with {' '.join(get_access_token().scopes)}"


def refusal(scope, body):
    if scope["path"] == "/token" and b"grant_type=refresh_token" in body:
        names_scopes = "scope" in parse_qs(body.decode())
        if ("plain-refresh" if names_scopes else "scoped") in sys.argv:
            return JSONResponse({"error": "invalid_request"}, 400)
    token = dict(scope["headers"]).get(b"authorization", b"").decode().removeprefix("Bearer ")
    if b'"erase"' in body and (held := authority.access.get(token)) and "write" not in held.scopes:
        challenge = 'Bearer error="insufficient_scope", scope="write"'
        return JSONResponse({}, 403, {"WWW-Authenticate": challenge})
    if b'"forbidden"' in body:
        return JSONResponse({}, 403)
    return None


async def guarded(scope, receive, send):
    if scope["type"] != "http":
        return await app(scope, receive, send)
    body = await Request(scope, receive).body()
    unread = [{"type": "http.request", "body": body}]

    async def receive_again():
        return unread.pop() if unread else await receive()

    return await (refusal(scope, body) or app)(scope, receive_again, send)


@server.custom_route("/state", ["POST"])
async def state(request):
    order = await request.body()
    authority.refusing = order == b"refuse"
    if order in (b"expire", b"forget"):
        authority.access.clear()
    if order == b"forget":
        authority.refresh.clear()
    return JSONResponse(authority.grants)


app = server.streamable_http_app()
print(ORIGIN, flush=True)
uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])
