"""What users add: instructions, commands, hooks, MCP servers, custom agents and skills.

`sources` reads their Markdown files and keeps them inside the project. `hooks` and `mcp` run the
user's programs. A session hands this package only the configuration that has trust and consent.
"""

from collections.abc import Callable

Notify = Callable[[str, str], None]  # takes a notice's code and its message

# What agents, rules and hooks that were written for Claude Code call our tools.
OUR_TOOL_NAMES = {
    "Task": "Agent", "MultiEdit": "Edit", "NotebookEdit": "Edit", "NotebookRead": "Read",
    "LS": "Glob", "AskUserQuestion": "AskUser", "BashOutput": "Job", "KillBash": "Job",
    "KillShell": "Job", "TaskOutput": "Job", "TaskStop": "Job",
}  # fmt: skip
