"""What a project and its user tell lurus, and how much of that may take effect.

`configuration` gathers the settings that a session opens with, from lurus's files and from
`claude_settings`, and asks for the consent that `trust` stores. `hook_table` compiles their hooks.
`provenance` notes what the agent wrote, and `kept_guards` keeps in force what that would remove.

`sources` reads the Markdown files of `instructions`, `commands`, `skills` and `agents`, and keeps
them inside the project; `frontmatter` and `templates` parse them. `orientation` describes the
project to the model.
"""

from collections.abc import Callable

Notify = Callable[[str, str], None]  # takes a notice's code and its message

# What agents, rules and hooks that were written for Claude Code call our tools.
OUR_TOOL_NAMES = {
    "Task": "Agent", "MultiEdit": "Edit", "NotebookEdit": "Edit", "NotebookRead": "Read",
    "LS": "Glob", "AskUserQuestion": "AskUser", "BashOutput": "Job", "KillBash": "Job",
    "KillShell": "Job", "TaskOutput": "Job", "TaskStop": "Job",
}  # fmt: skip
