"""The Skill tool, with which the model loads a skill's instructions."""

from __future__ import annotations

from collections.abc import Sequence

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS, clip, one_line
from lurus_server.policy.access import Access
from lurus_server.project.skills import Skill, introduction
from lurus_server.project.templates import Template
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec


class SkillTool(Tool):
    title_argument = "skill"
    concurrent = True

    def __init__(self, skills: Sequence[Skill]) -> None:
        self._skills = {skill.name: skill for skill in skills}
        listing = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
        self.spec = tool_spec(
            "Skill",
            f"Load a skill's instructions. Do so first when a task fits one of these:{listing}",
            {"skill": STRING},
            {"args": STRING},
        )

    def access(self, input_: Json) -> Access:
        return Access("Skill", "none", one_line(input_["skill"]))

    async def run(self, call: Call) -> ToolResult:
        if not (skill := self._skills.get(call.input["skill"])):
            raise ToolError(f"There is no such skill. Choose one of: {', '.join(self._skills)}.")
        root, session_id = call.files.workspace.root, call.reporter.address["sessionId"] or ""
        try:
            template = Template(skill.file, call.reporter.notice)
            pieces = template.fill(call.input.get("args", ""), root, session_id)
        except ValueError as cause:
            raise ToolError(f"Cannot load {skill.file.path}: {cause}. Go on without it.") from None
        body = "".join(f"(run `{text}` for this)" if runs else text for text, runs in pieces)
        where = f"Read {skill.folder / 'SKILL.md'} for the rest."
        room = MAX_OUTPUT_CHARS - len(introduction(skill)) - len(where) - 100
        return ToolResult(introduction(skill) + clip(body, room, where))
