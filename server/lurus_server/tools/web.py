"""Fetches a URL under the session's network rules, and makes text of what comes."""

from __future__ import annotations

import contextlib
import logging
import zlib
from urllib.parse import urldefrag
from urllib.request import getproxies_environment

import httpx2
import trio
from w3lib.encoding import http_content_type_encoding, to_unicode

from lurus_protocol import VERSION
from lurus_server.core.connections import bypasses_proxy, new_tls_context
from lurus_server.core.errors import ToolError
from lurus_server.core.spills import SpillFolder
from lurus_server.core.text import one_line
from lurus_server.environment.network.hosts import is_loopback, plain_host
from lurus_server.tools.base import Call, ToolResult
from lurus_server.tools.files.conversion import convert
from lurus_server.tools.files.images import fit_image, image_type
from lurus_server.tools.files.view import BOM, Files, is_binary

MAX_URL_CHARS = 8192
MAX_REDIRECTS = 10
MAX_BODY_BYTES = 20 << 20
TIMEOUT_SECONDS = 60
SHOWN_CHARS = 20_000
_ERROR_CHARS = 1000
_PDF_PAGES = 100
_REFRESH_SECONDS = 1  # a page that stays for longer is meant to be read
_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "User-Agent": f"lurus/{VERSION}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}

logging.getLogger("httpx2").propagate = False  # it logs whole URLs


class _Moved(Exception):
    """The page only sends its reader on, to the address in `args`."""


async def fetch(call: Call) -> ToolResult:
    first = url = _checked(call.input["url"].strip())
    allowed: set[str] = set()
    for _ in range(MAX_REDIRECTS + 1):
        if (host := _host(url)) not in allowed:
            if is_loopback(host) and not is_loopback(_host(first)):
                raise ToolError(f"{first} redirects to this machine, which is not followed.")
            await call.grants.reach(host)
            allowed.add(host)
        response, body = await _get(url)
        if following := response.next_request:
            url = _checked(str(following.url))
            continue
        try:
            result = await _shown(call.files, response, body)
        except _Moved as moved:
            url = _checked(*moved.args)
            continue
        note = "" if url == first else f"[Redirected to {url}]\n"
        return result._replace(text=note + result.text)
    raise ToolError(f"{first} redirects more than {MAX_REDIRECTS} times. Use another address.")


def _checked(text: str) -> httpx2.URL:
    try:
        if len(text) > MAX_URL_CHARS:
            raise ValueError(f"it is over {MAX_URL_CHARS:,} characters long")
        url = httpx2.URL(text)
        if url.scheme not in ("http", "https"):
            raise ValueError("it does not start with https:// or http://")
        if url.userinfo:
            raise ValueError("it holds a user name or password")
        if not 0 < (url.port or 80) < 65536:
            raise ValueError("it names no port")
        _host(url)
    except (ValueError, httpx2.InvalidURL) as error:
        raise ToolError(f"Cannot fetch {one_line(text)}: {error}. Use another address.") from None
    return url


def _host(url: httpx2.URL) -> str:
    return plain_host(url.raw_host.decode())


async def _get(url: httpx2.URL) -> tuple[httpx2.Response, bytes]:
    """Send one request. A client of its own keeps cookies from passing between requests."""
    try:
        with trio.fail_after(TIMEOUT_SECONDS):
            client = await trio.to_thread.run_sync(_client, url, abandon_on_cancel=True)
            async with client, client.stream("GET", url) as response:
                return response, b"" if response.next_request else await _body(response)
    except trio.TooSlowError:
        problem = f"it took over {TIMEOUT_SECONDS} s"
    except (httpx2.HTTPError, httpx2.InvalidURL, zlib.error, OSError) as error:
        cause: BaseException | None = error
        while cause and not str(cause):  # a refused certificate lies under several empty errors
            cause = cause.__cause__ or cause.__context__
        problem = str(cause or type(error).__name__)
        if "CERTIFICATE_VERIFY_FAILED" in problem:
            problem += ". If its authority is a private one, the user can name it in SSL_CERT_FILE"
    raise ToolError(f"Cannot fetch {url}: {one_line(problem).rstrip('.')}. Check the address.")


def _client(url: httpx2.URL) -> httpx2.AsyncClient:
    """Return a client with the proxy and the authorities that a model's requests use. It blocks."""
    host, port, authorities = _host(url), url.port or _PORTS[url.scheme], new_tls_context()
    direct = is_loopback(host) or bypasses_proxy(host, port, getproxies_environment().get("no", ""))
    transport = httpx2.AsyncHTTPTransport(verify=authorities) if direct else None
    try:
        return httpx2.AsyncClient(
            headers=_HEADERS, timeout=None, transport=transport, verify=authorities
        )
    except (ValueError, ImportError, httpx2.InvalidURL):  # its text could quote a password
        raise OSError("the user's proxy must look like http://HOST:PORT, not SOCKS") from None


async def _body(response: httpx2.Response) -> bytes:
    # Unpacked here, where the size can be bounded before it is in memory.
    encoding = response.headers.get("content-encoding", "").lower()
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if encoding in ("gzip", "deflate") else None
    body, received = bytearray(), 0
    async with contextlib.aclosing(response.aiter_raw()) as chunks:
        async for chunk in chunks:
            body += unpacker.decompress(chunk, MAX_BODY_BYTES + 1) if unpacker else chunk
            received += len(chunk)
            if max(len(body), received) > MAX_BODY_BYTES:
                problem = f"{response.url} is over {MAX_BODY_BYTES >> 20} MiB."
                raise ToolError(f"{problem} Download it with a command.")
    return bytes(body)


async def _shown(files: Files, response: httpx2.Response, body: bytes) -> ToolResult:
    if response.is_success and image_type(body):
        image, words = await fit_image(str(response.url), body)
        return ToolResult(f"[{words}]", images=(image,))
    text = await _text(response, body)
    files.learn_secrets()
    text = await trio.to_thread.run_sync(files.secrets.mask, text)
    if not response.is_success:
        status = f"HTTP {response.status_code} {one_line(response.reason_phrase)}".strip()
        return ToolResult(f"{status}\n{text[:_ERROR_CHARS]}".strip(), failed=True)
    if len(text) <= SHOWN_CHARS:
        return ToolResult(text or "[The page has no text. It may need JavaScript.]")
    path = await trio.to_thread.run_sync(SpillFolder(files.workspace.temp).save, text)
    end = max(text.rfind("\n", SHOWN_CHARS // 2, SHOWN_CHARS), 0) or SHOWN_CHARS
    line = text.count("\n", 0, end + 1) + 1
    more = f"[All {len(text):,} characters are in {path}. Grep it, or Read with offset={line}.]"
    return ToolResult(f"{text[:end]}\n{more}", partial=True)


async def _text(response: httpx2.Response, body: bytes) -> str:
    url, kind = str(response.url), response.headers.get("content-type", "").lower()
    if body.startswith(b"%PDF-"):
        found = await convert("pdf", url, body, first=1, limit=_PDF_PAGES, chars=MAX_BODY_BYTES)
        pages = [f"[Page {n} of {found['total']}]\n{t}" for n, t in enumerate(found["pages"], 1)]
        if found["total"] > len(pages):
            pages.append("[For the other pages, download it and use Read.]")
        return "\n".join(pages)
    if body and kind.startswith(("text/html", "application/xhtml")):
        return await _page_text(response, body, kind)
    if is_binary(body) and not response.charset_encoding:
        problem = f"{url} is binary ({one_line(kind) or 'no type'}, {len(body):,} bytes)."
        raise ToolError(f"{problem} Download it with a command.")
    return to_unicode(body, http_content_type_encoding(kind) or "utf-8").removeprefix(BOM)


async def _page_text(response: httpx2.Response, body: bytes, kind: str) -> str:
    url = str(response.url)
    page = await convert("html", url, body, url=url, type=kind)
    text: str = page["text"]
    if text and page["title"] and not text.startswith("# "):
        text = f"# {page['title']}\n\n{text}"
    seconds, target = page["refresh"]
    is_elsewhere = target and urldefrag(target).url != urldefrag(url).url
    if not (is_elsewhere and response.is_success and target.startswith(("http:", "https:"))):
        return text
    if seconds <= _REFRESH_SECONDS:
        raise _Moved(target)
    return f"[After {seconds:g} s, the page goes on to {one_line(target, MAX_URL_CHARS)}]\n{text}"
