"""Reads results that come in pages, for any driver whose requests are awaited."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_protocol import codec

if TYPE_CHECKING:
    from lurus.client.core import Request


class PageReader:
    async def request(self, request: Request) -> Any:
        raise NotImplementedError

    async def paged(self, request: Request, field: str) -> list[Any]:
        """Return the items under `field` on every page of the result."""
        items: list[Any] = []
        while True:
            page = await self.request(request)
            items += page[field]
            if page["nextCursor"] is None:
                return items
            request = {**request, "cursor": page["nextCursor"]}

    async def value(self, handle: str) -> Any:
        """Read the value behind a handle, such as an approval's `before` and `after`."""
        pages, offset = [], 0
        while offset is not None:
            page = await self.request({"type": "value_read", "handle": handle, "offset": offset})
            pages.append(page["text"])
            offset = page["nextOffset"]
        return codec.loads("".join(pages))
