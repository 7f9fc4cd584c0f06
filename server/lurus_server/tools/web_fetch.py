"""The WebFetch tool. `web.py`, which does its work, loads on first use."""

from __future__ import annotations

from lurus_server.core.conversation import Json
from lurus_server.policy.access import Access
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec


class WebFetch(Tool):
    kind = "fetch"
    title_argument = "url"
    only_in = "agent"  # the other modes have no network
    concurrent = True
    spec = tool_spec("WebFetch", "Fetch a web page as Markdown.", {"url": STRING})

    def parse(self, input_: Json) -> Json:
        # Claude adds a question about the page. It gets the page itself, and can answer that.
        return super().parse({key: value for key, value in input_.items() if key != "prompt"})

    def access(self, input_: Json) -> Access:
        return Access("WebFetch", "none", input_["url"])  # each host is judged as it comes

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.web import fetch

        return await fetch(call)
