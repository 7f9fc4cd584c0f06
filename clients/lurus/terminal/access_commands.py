"""The /commands that show and change what the agent may reach."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.terminal.commands import Commands

_SOURCES = {
    "user": "your settings",
    "project": "the project's settings",
    "run": "this run's flags",
    "always": "always, in this project",
    "session": "this session",
}
_RULE_FORM = "`/permissions allow|ask|deny|remove RULE`, with a rule such as Bash(npm test *)"


async def permissions(commands: Commands, argument: str) -> None:
    conversation, transcript = commands.conversation, commands.conversation.transcript
    verb, _, rule = argument.partition(" ")
    change: dict[str, object] = {}
    if (rule := rule.strip()) and verb in ("allow", "ask", "deny", "remove"):
        change = {"remove": [rule]} if verb == "remove" else {"add": {verb: [rule]}}
    elif argument:
        raise LurusError("usage", f"Write {_RULE_FORM}.")
    rules = (await conversation.request("permissions", **change))["rules"]
    rows = [
        (r["effect"], f"{r['rule']}  ({_SOURCES.get(r['source'], r['source'])})") for r in rules
    ]
    transcript.table(rows, "There are no rules.")
    if not change and (state := conversation.state):
        confined = "no sandbox" if state["sandbox"] == "none" else f"sandbox: {state['sandbox']}"
        standing = f"Mode: {state['mode']} · approvals: {state['approvals']} · {confined}"
        added = [f"Added folder: {folder}" for folder in state.get("addDirs", ())]
        transcript.note("\n".join([standing, *added, f"To change the rules: {_RULE_FORM}."]))


async def add_dir(commands: Commands, path: str) -> None:
    conversation = commands.conversation
    if not path:
        raise LurusError("usage", "/add-dir takes a folder, which then counts as the project too.")
    if len(path) > 2 and path[0] == path[-1] and path[0] in "'\"":  # as a dropped folder comes
        path = path[1:-1]
    assert conversation.state
    before = conversation.state.get("addDirs", [])
    await conversation.request("dir_add", path=path)
    if added := conversation.state.get("addDirs", [])[len(before) :]:
        conversation.transcript.note(f"{added[0]} counts as the project for this session.")
    else:
        conversation.transcript.note(f"{path} is a part of the project already.")


async def mcp(commands: Commands, argument: str) -> None:
    conversation, transcript = commands.conversation, commands.conversation.transcript
    match argument.split():
        case ["login" | "logout" as verb, name]:
            assert conversation.state
            conversation.await_alone("Waiting for the browser" if verb == "login" else "Working")
            await conversation.request(f"mcp_{verb}", name=name, cwd=conversation.state["cwd"])
            transcript.note(f"Logged {'in to' if verb == 'login' else 'out of'} {name}.")
        case []:
            rows = []
            for name, server in sorted(conversation.servers.items()):
                why = f"`/mcp login {name}` logs in" if server["needsLogin"] else server["message"]
                rows.append((name, ": ".join(filter(None, (server["state"], why)))))
            transcript.table(rows, "This session has no MCP servers. `lurus mcp add` adds one.")
        case _:
            raise LurusError("usage", "/mcp takes `login NAME`, `logout NAME`, or nothing.")
