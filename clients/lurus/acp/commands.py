"""The `/name` commands for which ACP has no request. The daemon expands all others."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from lurus.acp import calls, permissions
from lurus.acp.editor import Answer, resolve
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus.acp.editor import Json
    from lurus.acp.session import Session
    from lurus_protocol.results import CommandEntry

    Handler = Callable[[Session, str], Awaitable[str]]


def available(others: list[CommandEntry]) -> list[Json]:
    entries = {each["name"]: (each["description"], each["argumentHint"]) for each in others}
    entries |= {name: (about, hint) for name, (_, about, hint) in _COMMANDS.items()}
    return [
        {"name": name, "description": about, **({"input": {"hint": hint}} if hint else {})}
        for name, (about, hint) in entries.items()
    ]


def find(text: str) -> tuple[Handler, str] | None:
    """Return the handler and the arguments, if a prompt is one of these commands."""
    found = re.fullmatch(r"/(\S+)(.*)", text.strip(), re.DOTALL)
    return (_COMMANDS[found[1]][0], found[2].strip()) if found and found[1] in _COMMANDS else None


async def _compact(session: Session, instructions: str) -> str:
    await session.ensure_open()
    await session.request("compact", instructions=instructions)
    return ""


async def _jobs(session: Session, arguments: str) -> str:
    await session.ensure_open()
    if found := re.fullmatch(r"stop ([1-9][0-9]{0,8})", arguments):
        await session.request("job_stop", job=int(found[1]))
    elif arguments:
        raise LurusError("invalid_request", "Send /jobs to list them, or /jobs stop NUMBER.")
    jobs = (await session.request("job_list"))["jobs"]
    return "\n\n".join(map(calls.job_title, jobs)) or "There are no background jobs."


async def _rename(session: Session, title: str) -> str:
    if not title:
        raise LurusError("invalid_request", "Give the title, as in /rename TITLE.")
    await session.ensure_open()
    session.view.show_title((await session.request("session_rename", title=title))["title"])
    return "Renamed."


async def _trust(session: Session, _: str) -> str:
    """Store trust and consent. No option in a prompt does, since editors may choose unasked."""
    request = {"type": "trust", "cwd": session.options["cwd"]}
    (project,) = (await session.link.request(request))["projects"]

    async def agrees(title: str, content: Json) -> bool:
        shown, options = permissions.fields(title, [content]), permissions.yes_or_no("Allow")
        return await session.view.ask_apart(shown, options, session.expect()) == "allow_once"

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
    later = " New sessions will use what you agreed to." * (bool(consents) and session.is_open)
    return f"The project is trusted.{later}"


async def _mcp_login(session: Session, name: str) -> str:
    if not name:
        raise LurusError("invalid_request", "Name the server, as in /mcp-login NAME.")
    request = {"type": "mcp_login", "name": name, "cwd": session.options["cwd"]}
    if server := session.options["mcpServers"].get(name):
        request["server"] = server
    failure: list[LurusError] = []
    over: Answer = session.expect()

    def show(event: Any) -> None:
        session.view.show_link(f"Log in to {name}", event["url"])

    async def log_in() -> None:  # in a task, since it cannot be cancelled and takes up to minutes
        try:
            await session.link.request(request, show)
        except LurusError as error:
            failure.append(error)
        resolve(over, True)

    session.link.tasks.start_soon(log_in)
    if not await over:
        return ""
    if failure:
        raise failure[0]
    return f"Logged in to {name}."


_COMMANDS: dict[str, tuple[Handler, str, str]] = {
    "compact": (_compact, "Summarise the conversation to free the context", "[what to keep]"),
    "jobs": (_jobs, "List the background jobs, or stop one", "[stop NUMBER]"),
    "mcp-login": (_mcp_login, "Log in to an MCP server", "NAME"),
    "rename": (_rename, "Give this session a title", "TITLE"),
    "trust": (_trust, "Trust this project for good, and review what it runs", ""),
}
