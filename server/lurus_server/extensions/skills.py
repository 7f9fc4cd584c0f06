"""Skills: instructions that the model sees by name and description, and loads when it needs one."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.core.sensitive import SKILL_FOLDERS
from lurus_server.core.text import MAX_OUTPUT_CHARS, clip, one_line
from lurus_server.extensions.frontmatter import FrontMatter
from lurus_server.extensions.sources import Source, load_definitions, name_and_description
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from lurus_server.config.home import Home
    from lurus_server.core.conversation import Json
    from lurus_server.extensions import Notify


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path  # with links resolved
    file: Source


def load_skills(home: Home, root: Path | None, notify: Notify) -> list[Skill]:
    """A project's skill hides the user's of the same name."""
    folders = [Source(root / name, home, root) for name in SKILL_FOLDERS] if root else []
    folders += [Source(home.user_home / name, home, None) for name in SKILL_FOLDERS]
    return load_definitions(folders, _file_of, _define, notify, "skill_skipped")


def _file_of(entry: Source) -> Source | None:
    file = entry.child("SKILL.md")
    return file if file.exists() else None


def _define(file: Source, head: FrontMatter) -> Skill | None:
    # Authors set this on skills with side effects, such as a deployment.
    if head.text("disable-model-invocation").lower() == "true":
        return None
    folder = file._replace(path=file.path.parent)
    return Skill(*name_and_description(head, folder.path.name), folder.target(), file)


class SkillTool(Tool):
    concurrent = True

    def __init__(self, skills: Sequence[Skill]) -> None:
        self._skills = {skill.name: skill for skill in skills}
        listing = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
        self.spec = tool_spec(
            "Skill",
            f"Load a skill's instructions. Do so first when a task fits one of these:{listing}",
            {"skill": {"type": "string"}},
        )

    def access(self, input_: Json) -> Access:
        return Access("Skill", "none", one_line(input_["skill"]))

    async def run(self, call: Call) -> ToolResult:
        if not (skill := self._skills.get(call.input["skill"])):
            raise ToolError(f"There is no such skill. Choose one of: {', '.join(self._skills)}.")
        try:
            body = FrontMatter(skill.file.read()).body
        except ValueError as cause:
            raise ToolError(f"Cannot load {skill.file.path}: {cause}. Go on without it.") from None
        where = f"Read {skill.folder / 'SKILL.md'} for the rest."
        intro = f"Paths in this skill are relative to its folder, {skill.folder}\n\n"
        room = MAX_OUTPUT_CHARS - len(intro) - len(where) - 100
        return ToolResult(intro + clip(body, room, where))
