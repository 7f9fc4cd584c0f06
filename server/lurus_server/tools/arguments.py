"""Reads a call's argument names, so that none which could change its effect is dropped."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolSpec

# Models learn these from other agents' tools. They explain a call, or ask for what we do anyway.
_HARMLESS = frozenset({
    "description", "explanation", "reason", "reasoning", "justification", "thought", "intent",
    "purpose", "summary", "title", "comment", "instruction", "task_progress", "security_risk",
    "requires_approval", "prefix_rule", "max_output_tokens", "yield_time_ms", "-n",
})  # fmt: skip
# With these values, other agents' arguments ask for what we do anyway.
_DEFAULTS = {
    "run_in_background": False, "append": False, "login": False, "shell": "bash",
    "sandbox_permissions": "use_default", "encoding": "utf-8",
}  # fmt: skip
# What other agents call our arguments. Each holds only in a tool that has the one, not the other.
_SYNONYMS = {
    "file_path": ("path", "file", "filepath", "filename", "absolute_path", "target_file"),
    "path": ("dir_path", "directory", "target_directory"),
    "content": ("contents", "file_text"),
    "old_string": ("old_str", "old_text"),
    "new_string": ("new_str", "new_text"),
    "command": ("cmd",),
    "workdir": ("cwd", "working_directory", "working_dir", "directory", "dir", "dir_path"),
    "timeout": ("timeout_ms",),
    "run_in_background": ("background", "is_background"),
    "unsandboxed": ("dangerously_disable_sandbox", "with_escalated_permissions"),
    "pattern": ("glob_pattern",),
    "glob": ("include",),
    "-C": ("context",),
    "-i": ("ignore_case", "case_insensitive"),
    "head_limit": ("limit", "max_results"),
    "input": ("patch", "patch_text", "chars", "keys"),
}


def named_arguments(spec: ToolSpec, input_: Json) -> Json:
    """Return the arguments under the tool's own names, or raise for one that it does not have."""
    known = spec["parameters"]["properties"]
    given: Json = {}
    unknown = []
    for written, value in input_.items():
        name = written if written in known else _own_name(written, known)
        if value is None or (name not in known and _is_harmless(name, value)):
            continue
        if name not in known:
            unknown.append(one_line(written, 40))
        elif given.setdefault(name, value) != value:
            raise ToolError(f"{name} is given twice, with different values. Send it once.")
    if unknown:
        raise ToolError(
            f"Nothing was done, since {spec['name']} has no argument {', '.join(unknown[:5])}. "
            f"It takes: {', '.join(known)}. Correct the call and send it again."
        )
    return given


def text_argument(input_: Json, name: str) -> str:
    """Return an unchecked argument, under any of its names, or "" if it is no text."""
    values = (value for written, value in input_.items() if _own_name(written, [name]) == name)
    return next((value for value in (input_.get(name), *values) if isinstance(value, str)), "")


def _is_harmless(name: str, value: object) -> bool:
    return name in _HARMLESS or value in ("", [], {}, _DEFAULTS.get(name))


def _own_name(written: str, known: Collection[str]) -> str:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", written).lower() if written[:1] != "-" else written
    if name in known:
        return name
    return next((own for own in known if name in _SYNONYMS.get(own, ())), name)
