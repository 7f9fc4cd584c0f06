"""Describes a tool call to a hook, in the shapes that scripts for Claude Code expect."""

from __future__ import annotations

from lurus_server.core.conversation import Json
from lurus_server.core.workspace import MAX_PATH_CHARS, Workspace
from lurus_server.policy.access import Access, Kind
from lurus_server.policy.policy import Policy
from lurus_server.policy.rules import PATH_TOOLS, split_rule
from lurus_server.project import OUR_TOOL_NAMES

_TARGETS: dict[str, tuple[Kind, str]] = {
    "Bash": ("command", "command"),
    "Read": ("read", "file_path"),
    "Grep": ("read", "path"),
    "Glob": ("read", "path"),
    "Edit": ("write", "file_path"),
    "Write": ("write", "file_path"),
    "Agent": ("agent", "subagent_type"),
    "Skill": ("none", "skill"),
}


def shaped(payload: Json, workspace: Workspace) -> Json:
    """Return a tool event's fields with absolute paths, and its response as an object."""
    name, input_ = payload.get("tool_name"), payload.get("tool_input")
    if not isinstance(input_, dict):
        return payload
    for key in ("file_path", "path") if name in PATH_TOOLS else ():
        path = input_.get(key)
        if isinstance(path, str) and "\0" not in path and len(path) <= MAX_PATH_CHARS:
            input_ = input_ | {key: str(workspace.resolve(path))}
    fields: Json = {"tool_input": input_}
    if (text := payload.get("tool_response")) is not None:
        response = fields["tool_response"] = {"output": text, "success": True}
        if name == "Bash":  # our commands write both streams to one pipe
            response |= {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        elif name in PATH_TOOLS and "file_path" in input_:
            response["filePath"] = input_["file_path"]
    return payload | fields


def meets(condition: str, payload: Json, workspace: Workspace) -> bool:
    """Tell whether a call matches a hook's `if`. In doubt it does, as for a `deny` rule."""
    name, (tool, pattern) = payload["tool_name"], split_rule(condition)
    tool = OUR_TOOL_NAMES.get(tool, tool)
    # A rule for a file tool also covers commands that touch the file, which `if` does not mean.
    if tool in PATH_TOOLS and tool != name and (tool, name) != ("Edit", "Write"):
        return False
    kind, key = _TARGETS.get(name, ("none", ""))
    rule = f"{tool}({pattern})" if pattern and key else tool
    access = Access(name, kind, str(payload["tool_input"].get(key, ".")))
    policy = Policy(workspace, [{"deny": [rule]}], sandboxed=True)
    return policy.judge(access, "agent").outcome == "deny"
