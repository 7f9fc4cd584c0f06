"""Sends requests to a forge's REST API, through its pages and its rate limits."""

from __future__ import annotations

import itertools
import ssl
import time
from collections.abc import Iterator
from typing import Any

import httpx2
import truststore

from lurus.shared import console
from lurus_protocol import VERSION
from lurus_protocol.display import duration
from lurus_protocol.errors import LurusError

MAX_WAIT_SECONDS = 300
MAX_PAGES = 200
_TRIES = 4
_UNTOLD_WAIT_SECONDS = 60  # what GitHub asks for when a limit comes with no time


class ForgeError(LurusError):
    """A request that the forge refused or, with no `status`, did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__("forge_failed", message)
        self.status = status


class Api:
    """The API at one address, for one token. The token follows no redirect to another host."""

    def __init__(self, url: str, token: str, page_size: dict[str, int]) -> None:
        self._page_size = page_size
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {token}",
            "User-Agent": f"lurus/{VERSION}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        self._client = httpx2.Client(
            base_url=url,
            headers=headers,
            timeout=60,
            follow_redirects=True,
            verify=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def request(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return _json(self.send(method, path, body, query))

    def pages(self, path: str, field: str = "", **query: object) -> Iterator[Any]:
        """Yield the items of every page. `field` names their list, where a page is an object."""
        count = 0
        for number in range(1, MAX_PAGES + 1):
            response = self.send("GET", path, None, query | self._page_size | {"page": number})
            items = (_json(response)[field] if field else _json(response)) or []
            yield from items
            count += len(items)
            # Gitea gives some lists a total and no link, and its pages may be smaller than asked.
            total = _number(response, "X-Total-Count") or 0
            if not items or ("next" not in response.links and count >= total):
                return
        raise ForgeError(f"{path} has over {MAX_PAGES} pages. The bot reads no more.")

    def send(self, method: str, path: str, body: object, query: Any = None) -> httpx2.Response:
        for tried in itertools.count(1):
            try:
                response = self._client.request(method, path, json=body, params=query)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                problem = f"{self._client.base_url} could not be reached: {error}."
                raise ForgeError(f"{problem} Check --api-url, or run this step again.") from None
            if response.is_success:
                break
            wait = _rate_limit_wait(response)
            # A POST that failed at a gateway may have been carried out, and would post twice.
            if wait is None and response.is_server_error and method != "POST":
                wait = 2 ** (tried - 1)
            if wait is None or wait > MAX_WAIT_SECONDS or tried == _TRIES:
                raise _refusal(response, wait)
            console.note(f"lurus: The forge answered {response.status_code}. Waiting {wait:g} s.")
            time.sleep(wait)
        return response


def _rate_limit_wait(response: httpx2.Response) -> int | None:
    """Return the seconds for which a rate limit holds, or None if this is no rate limit."""
    if response.status_code not in (403, 429):
        return None
    if (seconds := _number(response, "Retry-After")) is not None:
        return seconds
    reset = _number(response, "X-RateLimit-Reset")
    if reset and _number(response, "X-RateLimit-Remaining") == 0:
        return max(0, reset - int(time.time())) + 1
    is_limit = response.status_code == 429 or "rate limit" in response.text
    return _UNTOLD_WAIT_SECONDS if is_limit else None


def _number(response: httpx2.Response, header: str) -> int | None:
    text = response.headers.get(header, "")
    return int(text) if text.isdecimal() and len(text) < 16 else None


def _json(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        problem = f"The answer to {response.url.path} is not JSON."
        raise ForgeError(f"{problem} Check --api-url. Gitea's ends with /api/v1.") from None


def _refusal(response: httpx2.Response, wait: int | None) -> ForgeError:
    status, asked = response.status_code, f"{response.request.method} {response.url.path}"
    problem = f"The forge answered {asked} with {status}: {' '.join(response.text[:500].split())}"
    if wait is not None:
        return ForgeError(f"{problem}. Run this step again in {duration(wait)}.")
    if status in (401, 403, 404):
        problem += ". The token needs `contents: write`, `issues: write`, `pull-requests: write`"
        problem += " and `actions: read`, as far as the task uses them"
    return ForgeError(f"{problem}.", status)
