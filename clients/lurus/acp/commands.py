"""The `/name` commands for which ACP has no request. The daemon expands all others."""

from typing import Any

from lurus.acp import calls, model, rewind
from lurus.acp.editor import Json, resolve
from lurus.acp.session import EditorSession, OwnCommand
from lurus.shared.applying import describe_apply
from lurus.shared.context import context_heading, context_rows
from lurus.shared.jobs import HINT, job_request
from lurus_protocol.errors import LurusError


async def _apply(session: EditorSession, _: str) -> str:
    await session.ensure_open()
    return "\n\n".join(describe_apply(await session.request("session_apply"), None))


async def _compact(session: EditorSession, instructions: str) -> str:
    await session.ensure_open()
    session.view.show_usage(await session.request("compact", instructions=instructions))
    return ""


async def _context(session: EditorSession, _: str) -> str:
    await session.ensure_open()
    report = await session.request("context")
    rows = context_rows(report)
    lines = [f"{tokens:>{len(rows[0][0])}}  {label}" for tokens, label in rows]
    session.view.show_screen("\n".join([context_heading(report), "", *lines]))
    return ""


async def _jobs(session: EditorSession, arguments: str) -> str:
    await session.ensure_open()
    type_, fields = job_request(arguments)
    if type_ == "job_input":
        session.view.show_screen((await session.request(type_, **fields))["screen"])
        return ""
    if type_ == "job_stop":
        await session.request(type_, **fields)
    jobs = (await session.request("job_list"))["jobs"]
    return "\n\n".join(map(calls.job_title, jobs)) or "There are no background jobs."


async def _rename(session: EditorSession, title: str) -> str:
    if not title:
        raise LurusError("invalid_request", "Give the title, as in /rename TITLE.")
    await session.ensure_open()
    session.view.show_title((await session.request("session_rename", title=title))["title"])
    return "Renamed."


async def _trust(session: EditorSession, _: str) -> str:
    """Store trust and consent. No option in a prompt does, since editors may choose unasked."""
    request = {"type": "trust", "cwd": session.options["cwd"]}
    (project,) = (await session.link.request(request))["projects"]

    async def agrees(title: str, content: Json) -> bool:
        return await session.view.confirm(title, content, "Allow", session.expect())

    means = calls.plain("lurus will follow the project's instructions, and may run its code.")
    if not (project["trusted"] or await agrees(f"Trust {project['root']} from now on", means)):
        return "Nothing has changed."
    consents = []
    for part in project["parts"]:
        what = {"mcp": "MCP servers"}.get(part["part"], part["part"])
        title = f"Use the project's {what} until they change"
        if not part["consented"] and await agrees(title, calls.verbatim(part["content"])):
            consents.append(part["digest"])
    await session.link.request({**request, "action": "grant", "consents": consents})
    if consents and session.is_open:
        return "The project is trusted. New sessions will use what you agreed to."
    return "The project is trusted."


async def _mcp_login(session: EditorSession, name: str) -> str:
    if not name:
        raise LurusError("invalid_request", "Name the server, as in /mcp-login NAME.")
    request = {"type": "mcp_login", "name": name, "cwd": session.options["cwd"]}
    if server := session.options["mcpServers"].get(name):
        request["server"] = server
    over = session.expect()

    def show(event: Any) -> None:
        session.view.show_link(f"Log in to {name}", event["url"])

    async def log_in() -> None:  # in a task, since it cannot be cancelled and takes up to minutes
        try:
            await session.link.request(request, show)
        except LurusError as error:
            resolve(over, error)
        else:
            resolve(over, f"Logged in to {name}.")

    session.link.tasks.start_soon(log_in)
    if isinstance(outcome := await over, LurusError):
        raise outcome
    return outcome or ""


COMMANDS = {
    "apply": OwnCommand(_apply, "Bring a worktree's changes into your checkout", ""),
    "compact": OwnCommand(
        _compact, "Summarise the conversation to free the context", "[what to keep]"
    ),
    "context": OwnCommand(_context, "Show what fills the model's window", ""),
    "jobs": OwnCommand(_jobs, "List the background jobs; stop, show or type to one", HINT),
    "mcp-login": OwnCommand(_mcp_login, "Log in to an MCP server", "NAME"),
    "model": model.MODEL,
    "rename": OwnCommand(_rename, "Give this session a title", "TITLE"),
    "rewind": OwnCommand(
        rewind.rewind, "Take back a prompt and all after it, files too", "[NUMBER [force]]"
    ),
    "trust": OwnCommand(_trust, "Trust this project for good, and review what it runs", ""),
    "undo": OwnCommand(rewind.undo, "Take back a rewind or an apply", "[list | NUMBER] [force]"),
}
