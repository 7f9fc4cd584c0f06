"""Which tools a session has, and which of them the model is offered."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_tool import BUILT_IN_AGENTS, AgentTool
from lurus_server.agent.modest_model import is_modest, modest_specs
from lurus_server.core.text import one_line
from lurus_server.extensions.skills import SkillTool
from lurus_server.models.families import knows_apply_patch
from lurus_server.tools.apply_patch import ApplyPatch
from lurus_server.tools.base import tool_spec
from lurus_server.tools.bash import Bash, JobTool
from lurus_server.tools.edit import Edit
from lurus_server.tools.editing import EditingTool
from lurus_server.tools.interaction import AskUser, ClientTool, ExitPlanMode
from lurus_server.tools.read import Read
from lurus_server.tools.search import Glob, Grep
from lurus_server.tools.todos import TodoWrite
from lurus_server.tools.web_fetch import WebFetch
from lurus_server.tools.write import Write

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from lurus_protocol import requests
    from lurus_protocol.common import Mode
    from lurus_server.core.conversation import ToolSpec
    from lurus_server.extensions.agents import AgentDefinition
    from lurus_server.extensions.mcp.session import McpServers
    from lurus_server.extensions.skills import Skill
    from lurus_server.models.base import Model
    from lurus_server.tools.base import Tool

# A client may have its own version of these, such as an editor's task list.
_REPLACEABLE = {"TodoWrite", "WebFetch"}
_COMES_WITH = {"Job": "Bash"}
_EDITING = ("Edit", "Write")
_PATCH = ApplyPatch()
_BASH_PARAMETERS = Bash.spec["parameters"]["properties"]
_BASH_CONFINED = tool_spec(
    "Bash",
    Bash.spec["description"],
    {"command": _BASH_PARAMETERS["command"]},
    {name: schema for name, schema in _BASH_PARAMETERS.items() if name != "unsandboxed"},
)


class Toolbox:
    def __init__(
        self, agents: Sequence[AgentDefinition], skills: Sequence[Skill], *, can_answer: bool
    ) -> None:
        self.agents = {each.name: each for each in (*BUILT_IN_AGENTS, *agents)}
        skills = [skill for skill in skills if skill.for_model]
        self.mcp: McpServers | None = None
        self.is_forbidden: Callable[[str], bool] = lambda name: False  # by a rule, whatever it does
        self.can_leave_sandbox = False  # there is one, and a person who could approve that
        self._client: dict[str, Tool] = {}
        self._built_in = _by_name(
            [
                *(tool() for tool in (Read, Write, Edit, Bash, JobTool, Grep, Glob, TodoWrite)),
                WebFetch(),
                AgentTool(self.agents),
                *([SkillTool(skills)] if skills else []),
                *([AskUser()] if can_answer else []),
                ExitPlanMode(),
            ]
        )

    def keep_only(self, names: Sequence[str]) -> None:
        """Remove the built-in tools that are not named. Job comes with Bash."""
        names = [each for name in names for each in (_EDITING if name == "apply_patch" else [name])]
        known = dict.fromkeys([*self._built_in, "Skill", "AskUser", "McpSearch", "McpCall"])
        if unknown := [name for name in names if name not in known]:
            problem = f"There is no built-in tool {one_line(unknown[0])!r}."
            raise LurusError("invalid_request", f"{problem} Choose from {', '.join(known)}.")
        kept = {*names, *(name for name, owner in _COMES_WITH.items() if owner in names)}
        self._built_in = {name: tool for name, tool in self._built_in.items() if name in kept}

    def set_client_tools(self, tools: list[requests.ClientTool]) -> None:
        taken = {*self._built_in, "Skill", "AskUser"} - _REPLACEABLE
        for name in (tool["name"] for tool in tools):
            if name in taken or name.startswith("mcp__"):
                raise LurusError(
                    "invalid_request", f"The tool name {name!r} is taken. Pick another."
                )
            taken.add(name)
        self._client = _by_name([ClientTool(tool) for tool in tools])

    def known(self) -> dict[str, Tool]:
        """Return every tool but those of MCP servers, which take time to start."""
        return self._built_in | self._client

    async def all(self, allows: Callable[[str], bool] = lambda name: True) -> dict[str, Tool]:
        """Return the tools for an agent's next request, of those whose names it `allows`."""
        known = {name: tool for name, tool in self.known().items() if allows(name)}
        return known | _by_name(await self.mcp.tools(allows, self.is_forbidden) if self.mcp else [])

    def for_model(self, tools: Mapping[str, Tool], model: Model) -> Mapping[str, Tool]:
        """Put apply_patch in place of Edit and Write, for a model that was trained on it."""
        if not knows_apply_patch(model.acts_as) or "apply_patch" in tools:
            return tools
        # It can do what both do, so whatever takes one of them away keeps it out.
        ours = all(isinstance(tools.get(name), EditingTool) for name in _EDITING)
        if not ours or any(map(self.is_forbidden, (*_EDITING, "apply_patch"))):
            return tools
        return _by_name([_PATCH if name in _EDITING else tool for name, tool in tools.items()])

    def specs(self, tools: Mapping[str, Tool], mode: Mode, model: Model) -> list[ToolSpec]:
        """Describe the tools to offer. The gate refuses a call of the others, with the reason."""
        specs = [
            tool.spec
            for name, tool in self.for_model(tools, model).items()
            if tool.listed
            and tool.only_in in (None, mode)
            and not (self.is_forbidden(name) or self.is_forbidden(_COMES_WITH.get(name, name)))
        ]
        if mode != "agent" or not self.can_leave_sandbox:
            specs = [_BASH_CONFINED if spec is Bash.spec else spec for spec in specs]
        if model.small:
            from lurus_server.agent.small_model import small_specs

            return small_specs(specs)
        return modest_specs(specs) if is_modest(model.acts_as) else specs


def _by_name(tools: list[Tool]) -> dict[str, Tool]:
    return {tool.spec["name"]: tool for tool in tools}
