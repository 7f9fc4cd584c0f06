"""Tools whose other end is the client: questions, plans, and the client's own tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec
from lurus_server.tools.files.images import add_image

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_server.core.messages import ImageBlock


class AskUser(Tool):
    role = "question"
    title_argument = body_argument = "question"
    delegable = False
    spec = tool_spec(
        "AskUser",
        "Ask the user a question that you cannot settle yourself, and wait for the answer.",
        {"question": STRING},
        {"options": {"type": "array", "items": STRING}},
    )

    def access(self, input_: Json) -> Access:
        return Access("AskUser", "none", input_["question"])

    async def run(self, call: Call) -> ToolResult:
        question, options = call.input["question"], call.input.get("options", [])
        answer = await call.environment.client.ask(
            call.reporter.address, call.id, question, options
        )
        if not answer:
            raise ToolError("The user gave no answer. Decide yourself, and say what you assumed.")
        return ToolResult(answer)


class ExitPlanMode(Tool):
    role = "plan"
    body_argument = "plan"
    only_in = "plan"
    delegable = False
    spec = tool_spec(
        "ExitPlanMode",
        "Offer your finished plan, in Markdown. If the user approves it, you can carry it out.",
        {"plan": STRING},
    )

    @classmethod
    def title(cls, input_: Json) -> str:
        return ""

    def access(self, input_: Json) -> Access:
        return Access("ExitPlanMode", "plan", input_["plan"])

    async def run(self, call: Call) -> ToolResult:
        return ToolResult(
            "The plan is approved and you are in agent mode. Carry it out.", next_mode="agent"
        )


class ClientSideTool(Tool):
    """A tool that the client has declared, and runs."""

    def __init__(self, tool: requests.ClientTool) -> None:
        self.concurrent = tool.get("readOnly", False)
        self.only_in = None if self.concurrent else "agent"
        self.spec = {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": {"type": "object", "properties": {}} | tool["inputSchema"],
        }

    def effect(self, call: Call) -> Effect:
        return "nothing" if self.concurrent else "anything"  # by the client's `readOnly`

    def parse(self, input_: Json) -> Json:
        return input_

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "none", "")

    async def run(self, call: Call) -> ToolResult:
        name = self.spec["name"]
        response = await call.environment.client.call_tool(
            call.reporter.address, call.id, name, call.input
        )
        if response is None:
            raise ToolError("The client that runs this tool is gone. Go on without it.")
        texts = [response["output"]]
        images: list[ImageBlock] = []
        for given in response.get("images", ()):
            texts.append(await add_image(images, given["data"], "an image"))
        text = "\n".join(filter(None, texts))
        return ToolResult(text, response.get("isError", False), tuple(images))
