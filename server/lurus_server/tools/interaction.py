"""Tools whose other end is the client: questions, plans, and the client's own tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.tools.base import Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_server.core.conversation import Json
    from lurus_server.tools.base import Call


class AskUser(Tool):
    delegable = False
    spec = tool_spec(
        "AskUser",
        "Ask the user a question that you cannot settle yourself, and wait for the answer.",
        {"question": {"type": "string"}},
        {"options": {"type": "array", "items": {"type": "string"}}},
    )

    def access(self, input_: Json) -> Access:
        return Access("AskUser", "none", input_["question"])

    async def run(self, call: Call) -> ToolResult:
        question, options = call.input["question"], call.input.get("options", [])
        answer = await call.client.ask(call.reporter.address, call.id, question, options)
        if not answer:
            raise ToolError("The user gave no answer. Decide yourself, and say what you assumed.")
        return ToolResult(answer)


class ExitPlanMode(Tool):
    only_in = "plan"
    delegable = False
    spec = tool_spec(
        "ExitPlanMode",
        "Offer your finished plan, in Markdown. If the user approves it, you can carry it out.",
        {"plan": {"type": "string"}},
    )

    def access(self, input_: Json) -> Access:
        return Access("ExitPlanMode", "plan", input_["plan"])

    async def run(self, call: Call) -> ToolResult:
        return ToolResult(
            "The plan is approved and you are in agent mode. Carry it out.", next_mode="agent"
        )


class ClientTool(Tool):
    def __init__(self, tool: requests.ClientTool) -> None:
        self.concurrent = tool.get("readOnly", False)
        self.only_in = None if self.concurrent else "agent"
        self.spec = {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": {"type": "object", "properties": {}} | tool["inputSchema"],
        }

    def parse(self, input_: Json) -> Json:
        return input_

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "none", "")

    async def run(self, call: Call) -> ToolResult:
        name = self.spec["name"]
        response = await call.client.call_tool(call.reporter.address, call.id, name, call.input)
        if response is None:
            raise ToolError("The client that runs this tool is gone. Go on without it.")
        return ToolResult(response["output"], failed=response.get("isError", False))
