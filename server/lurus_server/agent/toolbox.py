"""Which tools a session has, and which of them the model is offered."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent.context import limits
from lurus_server.agent.context.briefing import Briefing
from lurus_server.core.text import one_line
from lurus_server.environment.environment import Environment
from lurus_server.models.base import Model
from lurus_server.models.families import knows_apply_patch
from lurus_server.project.agents import AgentDefinition
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.tools.agent import BUILT_IN_AGENTS, AgentTool
from lurus_server.tools.base import Tool, tool_spec
from lurus_server.tools.bash import Bash
from lurus_server.tools.file_tools import ApplyPatch, Edit, EditingTool, Glob, Grep, Read, Write
from lurus_server.tools.interaction import AskUser, ClientSideTool, ExitPlanMode
from lurus_server.tools.job import JobTool
from lurus_server.tools.skill import SkillTool
from lurus_server.tools.todos import TodoWrite
from lurus_server.tools.web_fetch import WebFetch

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import Mode
    from lurus_server.core.messages import ToolSpec
    from lurus_server.mcp.session import McpServers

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
    """A session's built-in tools, its client's tools, and those of its MCP servers."""

    def __init__(
        self, environment: Environment, briefing: Briefing, mcp: McpServers | None
    ) -> None:
        options = environment.config.options
        self.agents = {each.name: each for each in (*BUILT_IN_AGENTS, *briefing.agents)}
        self.mcp, self._environment = mcp, environment
        self._is_forbidden = environment.rules.forbids_tool  # by a rule, whatever the call
        # There is a sandbox to leave, and a person who could approve that.
        self._can_leave_sandbox = not environment.unattended and sandbox_kind() != "none"
        tools = [Read(), Write(), Edit(), Bash(), JobTool(), Grep(), Glob(), TodoWrite()]
        tools += [WebFetch(), AgentTool(self.agents)]
        if skills := [skill for skill in briefing.skills if skill.for_model]:
            tools.append(SkillTool(skills))
        if options.get("canAnswer"):
            tools.append(AskUser())
        self._built_in = _by_name([*tools, ExitPlanMode()])
        if "builtinTools" in options:
            self._keep_only(options["builtinTools"])
        self.set_client_tools(options.get("tools", []))
        for agent in briefing.agents:
            if problem := agent.unusable([*self.known(), *agent.mcp_tools]):
                environment.reporter.notice("agent_tool_ignored", problem)

    def _keep_only(self, names: Sequence[str]) -> None:
        """Remove the built-in tools that are not named. Job comes with Bash."""
        names = [each for name in names for each in (_EDITING if name == "apply_patch" else [name])]
        known = dict.fromkeys([*self._built_in, "Skill", "AskUser", "McpSearch", "McpCall"])
        if unknown := [name for name in names if name not in known]:
            problem = f"There is no built-in tool {one_line(unknown[0])!r}."
            raise LurusError("invalid_request", f"{problem} Choose from {', '.join(known)}.")
        kept = {*names, *(name for name, owner in _COMES_WITH.items() if owner in names)}
        self._built_in = {name: tool for name, tool in self._built_in.items() if name in kept}

    def report_servers(self) -> None:
        if self.mcp:
            self.mcp.report_states()

    def set_client_tools(self, tools: list[requests.ClientTool]) -> None:
        self.check_client_tools(tools)
        self._client = _by_name([ClientSideTool(tool) for tool in tools])

    def check_client_tools(self, tools: list[requests.ClientTool]) -> None:
        taken = {*self._built_in, "Skill", "AskUser"} - _REPLACEABLE
        for name in (tool["name"] for tool in tools):
            if name in taken or name.startswith("mcp__"):
                raise LurusError(
                    "invalid_request", f"The tool name {name!r} is taken. Pick another."
                )
            taken.add(name)

    def known(self) -> dict[str, Tool]:
        """Return every tool but those of MCP servers, which take time to start."""
        return self._built_in | self._client

    async def all(self, allows: Callable[[str], bool] = lambda name: True) -> dict[str, Tool]:
        """Return the tools for an agent's next request, of those whose names it `allows`."""
        known = {name: tool for name, tool in self.known().items() if allows(name)}
        return known | _by_name(
            await self.mcp.tools(allows, self._is_forbidden) if self.mcp else []
        )

    async def of_agent(self, agent: AgentDefinition) -> dict[str, Tool]:
        """Return the tools for a subagent's next request. Job comes with Bash."""
        if agent.tools is not None:
            comes_along = {name for name, owner in _COMES_WITH.items() if agent.allows(owner)}
            agent = agent._replace(tools=agent.tools | comes_along)
        return {
            name: tool for name, tool in (await self.all(agent.allows)).items() if tool.delegable
        }

    def for_model(self, tools: Mapping[str, Tool], model: Model) -> Mapping[str, Tool]:
        """Put apply_patch in place of Edit and Write, for a model that was trained on it."""
        if not knows_apply_patch(model.acts_as) or "apply_patch" in tools:
            return tools
        # It can do what both do, so whatever takes one of them away keeps it out.
        ours = all(isinstance(tools.get(name), EditingTool) for name in _EDITING)
        if not ours or any(map(self._is_forbidden, (*_EDITING, "apply_patch"))):
            return tools
        return _by_name([_PATCH if name in _EDITING else tool for name, tool in tools.items()])

    def specs(self, tools: Mapping[str, Tool], mode: Mode, model: Model) -> list[ToolSpec]:
        """Describe the tools to offer. The gate refuses a call of the others, with the reason."""
        specs = [
            tool.spec
            for name, tool in self.for_model(tools, model).items()
            if tool.listed
            and tool.only_in in (None, mode)
            and not (self._is_forbidden(name) or self._is_forbidden(_COMES_WITH.get(name, name)))
        ]
        specs = [self._bash_spec(mode) if spec is Bash.spec else spec for spec in specs]
        return model.abilities.offered(specs)

    def _bash_spec(self, mode: Mode) -> ToolSpec:
        spec = Bash.spec if mode == "agent" and self._can_leave_sandbox else _BASH_CONFINED
        told = limits.of_commands(self._environment, mode)
        return {**spec, "description": f"{spec['description']} {told}"}


def _by_name(tools: list[Tool]) -> dict[str, Tool]:
    return {tool.spec["name"]: tool for tool in tools}
