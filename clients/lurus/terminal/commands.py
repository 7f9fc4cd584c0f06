"""The /commands, each of which is a request or two. `COMMANDS`, at the end, lists them."""

from __future__ import annotations

import re
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from lurus.shared import rewinding
from lurus.shared.applying import describe_apply, describe_left_out
from lurus.shared.changes import describe_skipped
from lurus.shared.context import context_heading, context_rows
from lurus.shared.jobs import job_request
from lurus.shared.kept import describe_state
from lurus.shared.progress import describe_hidden, job_ending
from lurus.terminal import paint
from lurus.terminal.conversation import Conversation
from lurus.terminal.detach import detach
from lurus.terminal.rewind import take_back
from lurus_protocol.display import counted
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

if TYPE_CHECKING:
    from lurus_protocol.requests import DiffReport, SessionEntry

Options = dict[str, str]
"""What a command's argument may be, each with a note."""

MODES: Options = {
    "agent": "edit files and run commands",
    "plan": "look around and propose a plan",
    "ask": "answer, and change nothing",
}
_NEED_IDLE = ("compact", "rewind", "undo", "apply", "resume", "fork", "clear", "add-dir")
_LEAVING = ("resume", "clear")  # which a kept session's run does not mind
_COMMAND = re.compile(r"/([^\s/]+)(?:\s+(.*))?", re.DOTALL)
_KEYS = {
    "Enter": "send; during a run, steer it",
    "Alt-Enter, Ctrl-J": "new line; so is \\ before Enter",
    "Up, Down, Ctrl-R": "earlier prompts",
    "@": "attach a file; Tab completes",
    "!COMMAND": "run it yourself, unconfined; the model sees its output",
    "Tab": "during a run, queue the draft for afterwards",
    "Shift-Tab": "next mode",
    "Ctrl-C, Esc": "cancel the run",
    "Ctrl-D": "leave",
}
SESSION_ID = re.compile(r"[0-9a-f-]{36}")
_NUMBER = r"[1-9][0-9]{0,8}"
_SOURCES = {
    "user": "your settings",
    "project": "the project's settings",
    "run": "this run's flags",
    "always": "always, in this project",
    "session": "this session",
}
_RULE_FORM = "`/permissions allow|ask|deny|remove RULE`, with a rule such as Bash(npm test *)"
_INIT = """\
Write AGENTS.md at the project's root, for coding agents that work here. If it exists, improve \
it and keep what is still true. First read the README, the build and CI files, any rules for other \
agents, and enough code. Give the commands that build, lint and test (one test too), how the parts \
fit together, and the conventions that a newcomer would get wrong. State only what you saw, leave \
out general advice and file listings, and stay under 60 lines."""


class MenuItem(NamedTuple):
    """What the menu and /help say of a command, and its code, unless it only picks a setting."""

    argument: str
    purpose: str
    action: Callable[[ChatCommands, str], Awaitable[None]] | None = None

    @property
    def note(self) -> str:
        return f"{self.argument}  {self.purpose}".strip()[:200]


def parse(text: str) -> tuple[str, str] | None:
    """Split a /command into its name and argument. Return None for a path such as `/etc/hosts`."""
    match = _COMMAND.fullmatch(text.rstrip())
    return (match[1], match[2] or "") if match else None


class ChatCommands:
    """The built-in commands, and the menus for their arguments."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._transcript = conversation.transcript
        self._request = conversation.request
        self._offered: str | None = None
        self.custom: dict[str, MenuItem] = {}
        """The session's own commands, which the daemon expands."""
        self._hidden: set[str] = set()
        self.options: dict[str, Options] = {
            "mode": MODES,
            "approvals": {
                "ask": "before each edit and command",
                "sandboxed": "run edits and confined commands unasked",
            },
            "effort": dict.fromkeys(SESSION_FLAGS["--effort"]["choices"], ""),
            "thinking": dict.fromkeys(SESSION_FLAGS["--thinking-mode"]["choices"], ""),
        }

    def take_offer(self) -> str | None:
        """Return the command whose `options` the screen is to offer now, if there is one."""
        name, self._offered = self._offered, None
        return name

    async def learn(self) -> None:
        """Ask for the session's own commands. A built-in one hides another of its name."""
        listed = (await self._request("commands"))["commands"]
        self.custom.clear()
        for each in listed:
            if each["name"] not in COMMANDS:
                self.custom[each["name"]] = MenuItem(each["argumentHint"], each["description"])
            elif each["name"] not in self._hidden:
                self._hidden.add(each["name"])
                self._transcript.note(describe_hidden(each["name"]), "yellow")

    async def run(self, name: str, argument: str) -> None:
        if name not in COMMANDS:
            await self.learn()  # its file may be new
            is_own = any(name in (each, each.rpartition(":")[2]) for each in self.custom)
            if is_own or not re.fullmatch("[a-z]+", name):
                await self._conversation.say(f"/{name} {argument}".rstrip())
                return
            remedy = "/help lists them. To send this as text, put a space before it."
            raise LurusError("usage", f"There is no command /{name}. {remedy}")
        if argument and not COMMANDS[name].argument:
            raise LurusError("usage", f"/{name} takes no argument.")
        needs_idle = name in _NEED_IDLE and not (name in _LEAVING and self._conversation.is_kept)
        if needs_idle and self._conversation.is_running:
            raise LurusError("busy", f"/{name} must wait for the run to end. Ctrl-C cancels it.")
        if action := COMMANDS[name].action:
            await action(self, argument)
        else:
            await self._choose_setting(name, argument)

    async def _help(self, _: str) -> None:
        commands = {f"/{name} {each.argument}": each.purpose for name, each in COMMANDS.items()}
        own = {f"/{name} ": each.note for name, each in self.custom.items()}
        for entries in filter(None, (commands, own, {} if paint.is_dumb() else _KEYS)):
            self._transcript.block([])
            for key, purpose in entries.items():
                if paint.width() < 45:
                    rows = paint.wrapped(paint.label(f"{key}  ", "cyan") + paint.label(purpose))
                else:
                    rows = paint.wrapped(paint.label(purpose), paint.label(f"{key:<19}", "cyan"))
                self._transcript.scrollback.add(rows)

    async def _model(self, value: str) -> None:
        if value:
            await self._set("model", value)
            return
        current = self._conversation.open_state["model"] or ""
        request = {"type": "models", "provider": current.partition("/")[0]}
        self._conversation.await_alone("Listing models")
        try:
            names = await self._conversation.connection.paged(request, "models")
        except LurusError as error:
            self._transcript.note(f"{error.message} Type a name as PROVIDER/NAME.", "yellow")
            names = []
        note = "chosen" if "fallbackModel" in self._conversation.open_state else "in use"
        self._offer("model", {current: note} | {n: "" for n in names if n != current})

    async def _context(self, _: str) -> None:
        self._conversation.await_alone("Counting")
        report = await self._request("context")
        self._transcript.note(context_heading(report))
        self._transcript.table(context_rows(report), "")

    async def _compact(self, focus: str) -> None:
        if not self._conversation.has_history:
            self._transcript.note("There is nothing to compact yet.")
            return
        self._conversation.activity = "Compacting"
        await self._request("compact", instructions=focus)

    async def _diff(self, number: str) -> None:
        if number and not re.fullmatch(_NUMBER, number):
            raise LurusError("usage", "/diff takes a prompt's number, or none for the session.")
        which = {"promptNumber": int(number)} if number else {}
        report: DiffReport = await self._request("diff", changes=True, **which)
        self._transcript.show_changes(report["changes"])
        for line in describe_skipped("Not shown", report["skipped"]):
            self._transcript.note(line, "yellow")
        for line in (left_out := describe_left_out(report)):
            self._transcript.note(line)
        if not (report["diff"] or report["skipped"] or left_out):
            self._transcript.note("No file was changed.")

    async def _rewind(self, argument: str) -> None:
        if argument == "undo":
            await self._undo("")
            return
        prompts = await self._conversation.prompts()
        if argument:
            self.options.pop("rewind", None)
            fields = rewinding.parse_command("rewind", argument)
            await take_back(self._conversation, fields, prompts)
        else:
            self._offer("rewind", _prompt_options(prompts), "There is no prompt to take back.")

    async def _undo(self, argument: str) -> None:
        if argument == "list":
            entries = reversed((await self._request("undo_list"))["entries"])
            options = {str(each["undoNumber"]): rewinding.describe_entry(each) for each in entries}
            self._offer("undo", options, rewinding.NOTHING_TO_UNDO)
        else:
            self.options.pop("undo", None)
            await take_back(self._conversation, rewinding.parse_command("undo", argument), {})

    async def _apply(self, _: str) -> None:
        self._conversation.activity = "Applying"
        applied = await self._request("session_apply")
        self._transcript.note("\n".join(describe_apply(applied, None)))

    async def _resume(self, words: str) -> None:
        conversation = self._conversation
        if SESSION_ID.fullmatch(words):
            await conversation.open(**{"resume" if conversation.is_saved else "fork": words})
            self.options.pop("resume", None)
            await self.learn()
            return
        conversation.await_alone("Searching")
        request = {"type": "session_list", "query": words}
        sessions: list[SessionEntry] = await conversation.connection.paged(request, "sessions")
        options = {entry["sessionId"]: _describe_session(entry) for entry in sessions}
        options.pop(conversation.session_id or "", None)
        if words:
            self._offer("resume", options, "No other session holds those words.")
        else:
            self._offer("resume", options, "This project has no other session.")

    async def _fork(self, number: str) -> None:
        prompts = await self._conversation.prompts()
        if not number:
            options = {"all": "the whole conversation"} if prompts else {}
            options |= {n: f"before: {text}" for n, text in _prompt_options(prompts).items()}
            self._offer("fork", options, "There is nothing to fork yet.")
            return
        if number != "all" and number not in prompts:
            problem = "/fork takes a prompt's number, or `all`. Give none to see them."
            raise LurusError("usage", problem)
        before = {} if number == "all" else {"forkBefore": int(number)}
        way_back = self._way_back()
        await self._conversation.open(fork=self._conversation.session_id, **before)
        self.options.pop("fork", None)
        where = f" from before prompt {number}" if before else ""
        self._transcript.note(f"This is a copy{where}. Files stay as they are.{way_back}")
        if before:
            self._conversation.returned.append(prompts[number])

    async def _rename(self, title: str) -> None:
        if not title:
            raise LurusError("usage", "/rename takes the session's new title.")
        renamed = await self._request("session_rename", title=title)
        self._transcript.note(f"Renamed to: {renamed['title']}")

    async def _clear(self, _: str) -> None:
        conversation, way_back = self._conversation, self._way_back()
        await conversation.open(**conversation.choices(), **conversation.place())
        self._transcript.note(f"A new session has begun.{way_back}")

    async def _detach(self, prompt: str) -> None:
        await detach(self._conversation, prompt)

    async def _queue(self, text: str) -> None:
        if not text:
            raise LurusError("usage", "/queue takes the prompt to run after this one.")
        self._conversation.start(text)

    async def _unqueue(self, place: str) -> None:
        queued = self._conversation.queued
        if not queued:
            raise LurusError("usage", "No prompt is queued.")
        if place and not (re.fullmatch(_NUMBER, place) and int(place) <= len(queued)):
            problem = f"/unqueue takes a place from 1 to {len(queued)}, or none: the last."
            raise LurusError("usage", problem)
        await self._conversation.unqueue(queued[int(place) - 1] if place else queued[-1])

    async def _jobs(self, argument: str) -> None:
        type_, fields = job_request(argument)
        if type_ == "job_stop" and fields["job"] not in self._conversation.running_jobs:
            raise LurusError("usage", f"Job {fields['job']} is not running. /jobs lists them.")
        if type_ == "job_stop":
            self._conversation.activity = "Stopping"
            await self._request(type_, **fields)
            return
        result = await self._request(type_, **fields)
        if type_ == "job_input":
            self._transcript.block(map(paint.prose, result["screen"].splitlines() or ["(blank)"]))
            return
        listed = result["jobs"]
        rows = [(f"{job['job']}  {job_ending(job)}", job["command"]) for job in listed]
        self._transcript.table(rows, "There are no background jobs.")
        if self._conversation.running_jobs:
            self._transcript.note("`/jobs stop N` stops one.")
        if any(job.get("tty") and job["state"] == "running" for job in listed):
            self._transcript.note(
                "`/jobs show N` shows its terminal, and `/jobs type N TEXT` types."
            )

    async def _permissions(self, argument: str) -> None:
        change: dict[str, object] = {}
        match argument.split(maxsplit=1):
            case ["allow" | "ask" | "deny" as effect, rule]:
                change = {"add": {effect: [rule]}}
            case ["remove", rule]:
                change = {"remove": [rule]}
            case [_, *_]:
                raise LurusError("usage", f"Write {_RULE_FORM}.")
        rules = (await self._request("permissions", **change))["rules"]
        rows = [
            (r["effect"], f"{r['rule']}  ({_SOURCES.get(r['source'], r['source'])})") for r in rules
        ]
        self._transcript.table(rows, "There are no rules.")
        if not change:
            state = self._conversation.open_state
            sandbox = "no sandbox" if state["sandbox"] == "none" else f"sandbox: {state['sandbox']}"
            lines = [f"Mode: {state['mode']} · approvals: {state['approvals']} · {sandbox}"]
            lines += [f"Added folder: {folder}" for folder in state.get("addDirs", ())]
            self._transcript.note("\n".join([*lines, f"To change the rules: {_RULE_FORM}."]))

    async def _add_dir(self, path: str) -> None:
        if not path:
            problem = "/add-dir takes a folder, which then counts as the project too."
            raise LurusError("usage", problem)
        if len(path) > 2 and path[0] == path[-1] and path[0] in "'\"":  # as a dropped folder comes
            path = path[1:-1]
        before = self._conversation.open_state.get("addDirs", [])
        await self._request("dir_add", path=path)
        if added := self._conversation.open_state.get("addDirs", [])[len(before) :]:
            self._transcript.note(f"{added[0]} counts as the project for this session.")
        else:
            self._transcript.note(f"{path} is a part of the project already.")

    async def _mcp(self, argument: str) -> None:
        conversation, state = self._conversation, self._conversation.open_state
        project = state["worktree"]["checkout"] if "worktree" in state else state["cwd"]
        match argument.split():
            case ["login", name]:
                conversation.await_alone("Waiting for the browser")
                await self._request("mcp_login", name=name, cwd=project)
                self._transcript.note(f"Logged in to {name}.")
            case ["logout", name]:
                conversation.await_alone("Working")
                await self._request("mcp_logout", name=name, cwd=project)
                self._transcript.note(f"Logged out of {name}.")
            case []:
                rows = []
                for name, each in sorted(conversation.servers.items()):
                    why = f"`/mcp login {name}` logs in" if each["needsLogin"] else each["message"]
                    rows.append((name, ": ".join(filter(None, (each["state"], why)))))
                if_none = "This session has no MCP servers. `lurus mcp add` adds one."
                self._transcript.table(rows, if_none)
            case _:
                raise LurusError("usage", "/mcp takes `login NAME`, `logout NAME`, or nothing.")

    async def _init(self, wishes: str) -> None:
        if self._conversation.open_state["mode"] == "ask":
            problem = "/init writes a file, which ask mode cannot. Type /mode agent."
            raise LurusError("usage", problem)
        self._conversation.start(f"{_INIT}\n\n{wishes}".strip())

    async def _output(self, _: str) -> None:
        self._transcript.show_last_output()

    async def _choose_setting(self, name: str, value: str) -> None:
        if not value:
            self._offered = name
        elif value in self.options[name]:
            await self._set(name, value)
        else:
            raise LurusError("usage", f"/{name} takes one of: {', '.join(self.options[name])}.")

    async def _set(self, name: str, value: str) -> None:
        setting = "thinkingMode" if name == "thinking" else name
        await self._request("settings_update", settings={setting: value})
        waits = self._conversation.is_running and setting != "approvals"
        start = (
            "prompt on, or at once if this one is retrying" if setting == "model" else "prompt on"
        )
        when = f", from the next {start}" if waits else ""
        self._transcript.note(f"{name.capitalize()}: {value}{when}.")

    def _offer(self, name: str, options: Options, if_none: str = "") -> None:
        """Let the user choose among the arguments that a command may take."""
        self.options[name] = options
        if options:
            self._offered = name
        else:
            self._transcript.note(if_none)

    def _way_back(self) -> str:
        if self._conversation.goes_on:  # which leaving it says, with the way back
            return ""
        if self._conversation.has_history and self._conversation.is_saved:
            return f" `/resume {self._conversation.session_id}` returns to the last one."
        return ""


COMMANDS = {  # in the order of /help
    "help": MenuItem("", "list the commands and keys", ChatCommands._help),
    "model": MenuItem("NAME", "choose the model", ChatCommands._model),
    "mode": MenuItem("MODE", "agent, plan or ask"),
    "approvals": MenuItem("WHICH", "ask, or sandboxed for fewer questions"),
    "effort": MenuItem("LEVEL", "how hard the model reasons"),
    "thinking": MenuItem("on|off", "whether the model reasons first"),
    "context": MenuItem("", "show what fills the model's window", ChatCommands._context),
    "compact": MenuItem("FOCUS", "replace the history by a summary", ChatCommands._compact),
    "diff": MenuItem("N", "show what the session, or one prompt, did to files", ChatCommands._diff),
    "rewind": MenuItem("N", "take back a prompt and all after it, files too", ChatCommands._rewind),
    "undo": MenuItem("N|list", "take back a rewind or an apply", ChatCommands._undo),
    "apply": MenuItem("", "bring the worktree's changes home", ChatCommands._apply),
    "resume": MenuItem("WORDS", "find an earlier session and go on", ChatCommands._resume),
    "fork": MenuItem("N", "go on in a copy, from before a prompt", ChatCommands._fork),
    "rename": MenuItem("TITLE", "give the session a title", ChatCommands._rename),
    "clear": MenuItem("", "start a new session", ChatCommands._clear),
    "queue": MenuItem("TEXT", "run a prompt after this one", ChatCommands._queue),
    "unqueue": MenuItem("N", "take a queued prompt back", ChatCommands._unqueue),
    "jobs": MenuItem(
        "stop N", "list background jobs; stop, show or type to one", ChatCommands._jobs
    ),
    "permissions": MenuItem("…", "list or change the rules", ChatCommands._permissions),
    "add-dir": MenuItem("DIR", "count a folder as the project too", ChatCommands._add_dir),
    "mcp": MenuItem("login NAME", "list MCP servers, or log in to one", ChatCommands._mcp),
    "init": MenuItem("WISHES", "have the model write AGENTS.md", ChatCommands._init),
    "output": MenuItem("", "show all of the last tool's output", ChatCommands._output),
    "detach": MenuItem("PROMPT", "leave, and let the session go on", ChatCommands._detach),
    "exit": MenuItem("", "leave"),  # `Chat` serves it at once, ahead of what waits
}


def _prompt_options(prompts: dict[str, str]) -> Options:
    return {number: " ".join(text[:300].split()) for number, text in reversed(prompts.items())}


def _describe_session(entry: SessionEntry) -> str:
    title = entry["title"]
    if "match" in entry:  # which must stay in view
        title = f"{title if len(title) <= 24 else title[:23] + '…'} · {entry['match']}"
    return f"{describe_state(entry) or _age(entry['updatedAt'])}  {title}"


def _age(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"
