"""Credentials that expire: fetched when first needed, renewed in time, and always masked."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

import trio

from lurus_protocol import codec
from lurus_protocol.launching import python_module
from lurus_server.models.base import ModelError
from lurus_server.models.company.clouds import Token, aws_region
from lurus_server.models.credentials import checked_key, key_headers
from lurus_server.models.failures import plain
from lurus_server.models.providers import Provider
from lurus_server.process.children import run
from lurus_server.process.environment import child_environment

FETCH_SECONDS = 120
KEEP_SECONDS = 300  # for a credential that does not say when it expires
_MARGIN_SECONDS = 120
_LOG_IN = {
    "bedrock": "Run `aws sso login` or `aws configure`, or set `profile` for the provider.",
    "vertex": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "azure": "Run `az login`, or store a key with `lurus login`.",
}


class TokenSource:
    """One provider's current credential, from its `apiKeyCommand` or else its cloud."""

    def __init__(self, provider: Provider, mask: Callable[[list[str]], None]) -> None:
        self.secrets: list[str] = []
        self._provider, self._mask = provider, mask
        self._command = provider.settings.get("apiKeyCommand")
        self.remedy = (
            f"Check apiKeyCommand of the provider {provider.name} in the user settings."
            if self._command
            else _LOG_IN[provider.cloud]
        )
        self.token: Token | None = None  # the last that was fetched
        self._good_until = 0.0
        self._lock = trio.Lock()

    async def get(self, refused: Token | None = None) -> Token:
        """Return the credential, fetching it anew if it is old or is the one that was `refused`."""
        async with self._lock:
            if not self.token or self.token is refused or time.time() >= self._good_until:
                self.token = token = await self._fetch()
                self._good_until = (
                    token.expires - _MARGIN_SECONDS if token.expires else time.time() + KEEP_SECONDS
                )
                fresh = [v for v in (token.key, token.session) if v and v not in self.secrets]
                self.secrets += fresh
                self._mask(fresh)
            return self.token

    async def headers(
        self, provider: Provider, token: Token, url: str, body: list[bytes] | None
    ) -> dict[str, str]:
        """Return the headers that authenticate one request."""
        if token.key_id:
            region = aws_region(provider, token)
            return await trio.to_thread.run_sync(_signed, token, region, url, body)
        # On Azure, a command may print either a key or, as `az` does, a token, which is a JWT.
        if not self._command or (provider.cloud and token.key.startswith("eyJ")):
            return {"authorization": f"Bearer {token.key}"}
        return key_headers(provider, token.key)

    async def _fetch(self) -> Token:
        provider = self._provider
        if self._command:
            label = f"apiKeyCommand of {provider.name}"
            output = await self._run(label, "/bin/sh", "-c", self._command)
            return Token(checked_key(output.decode(errors="replace"), f"The output of {label}"))
        argv = (*python_module(f"{__package__}.fetch"), provider.cloud)
        label = f"The search for credentials for {provider.name}"
        output = await self._run(label, *argv, provider.settings.get("profile", ""))
        return Token(**codec.loads(output))

    async def _run(self, label: str, *argv: str) -> bytes:
        # It runs outside the sandbox, so it finds no program or module that a command can write.
        safe = child_environment(None)
        env = {k: v for k, v in os.environ.items() if k not in ("LURUS_API_KEY", "PYTHONPATH")}
        env |= {name: safe[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in safe}
        try:
            ran = await run(argv, cwd="/", env=env, timeout=FETCH_SECONDS)
        except (OSError, ValueError) as error:
            cause = str(error)
        else:
            if ran.code == 0:
                return ran.stdout
            said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            late = f"it took over {FETCH_SECONDS} s"
            cause = late if ran.code is None else said or f"it exited with {ran.code}"
        problem = f"{label} failed: {plain(cause).rstrip('.')}."
        raise ModelError("auth_failed", f"{problem} {self.remedy}")


def _signed(token: Token, region: str, url: str, body: list[bytes] | None) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest("GET" if body is None else "POST", url, data=b"".join(body or ()))
    keys = Credentials(token.key_id, token.key, token.session)
    service = "bedrock-mantle" if "//bedrock-mantle." in url else "bedrock"
    SigV4Auth(keys, service, region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}
