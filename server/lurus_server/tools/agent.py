"""The Agent tool, which hands a task to a subagent."""

from __future__ import annotations

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.policy.access import Access
from lurus_server.project.agents import AgentDefinition
from lurus_server.tools.arguments import text_argument
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec

GENERAL = AgentDefinition(
    name="general-purpose",
    description="default",
    prompt="You do one task for another coding agent, which sees only your final answer.",
)
EXPLORE = AgentDefinition(
    name="Explore",
    description="read-only search",
    prompt="You search a project for another coding agent, which sees only your final answer. "
    "Give what it asked for, with paths and line numbers.",
    tools=frozenset({"Read", "Grep", "Glob", "Bash"}),
    read_only=True,
)
BUILT_IN_AGENTS = (GENERAL, EXPLORE)


class AgentTool(Tool):
    kind = "agent"
    body_argument = "prompt"
    concurrent = True
    delegable = False

    def __init__(self, definitions: dict[str, AgentDefinition]) -> None:
        self._definitions = definitions
        listing = "; ".join(
            f"{name} ({one_line(each.description, 1000)})" for name, each in definitions.items()
        )
        self.spec = tool_spec(
            "Agent",
            "Give a large, separate task to a subagent. It sees only your prompt and returns one "
            f"answer. Several can run at once. Types: {listing}",
            {"prompt": STRING},
            {"subagent_type": STRING},
        )

    @classmethod
    def title(cls, input_: Json) -> str:
        return f"{text_argument(input_, 'subagent_type')} {text_argument(input_, 'prompt')}"

    def access(self, input_: Json) -> Access:
        return Access("Agent", "agent", self._definition(input_).name)

    async def run(self, call: Call) -> ToolResult:
        assert call.delegate
        return await call.delegate(self._definition(call.input).name, call.input["prompt"], call.id)

    def _definition(self, input_: Json) -> AgentDefinition:
        name = input_.get("subagent_type") or GENERAL.name
        if name not in self._definitions:
            known = ", ".join(self._definitions)
            raise ToolError(f"There is no subagent {one_line(name)!r}. Use one of: {known}.")
        if not input_["prompt"].strip():
            raise ToolError("The prompt is empty. Describe the whole task in it.")
        return self._definitions[name]
