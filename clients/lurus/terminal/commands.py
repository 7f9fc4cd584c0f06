"""Runs the /commands, each of which is a request or two."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from lurus.terminal import access_commands, paint, session_commands, work_commands
from lurus.terminal.code import diff_lines, diff_rows
from lurus.terminal.session_commands import NUMBER, prompt_options
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus.terminal.conversation import Conversation
    from lurus_protocol.results import DiffReport, Rewound

Options = dict[str, str]
"""What a command's argument may be, each with a note."""

MODES: Options = {
    "agent": "edit files and run commands",
    "plan": "look around and propose a plan",
    "ask": "answer, and change nothing",
}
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


class Command(NamedTuple):
    argument: str
    purpose: str
    needs_idle: bool = False
    action: Callable[[Commands, str], Awaitable[None]] | None = None  # or else a method of ours

    @property
    def note(self) -> str:
        return f"{self.argument}  {self.purpose}".strip()[:200]


COMMANDS = {
    "help": Command("", "list the commands and keys"),
    "model": Command("NAME", "choose the model"),
    "mode": Command("MODE", "agent, plan or ask"),
    "approvals": Command("WHICH", "ask, or sandboxed for fewer questions"),
    "effort": Command("LEVEL", "how hard the model reasons"),
    "thinking": Command("on|off", "whether the model reasons first"),
    "compact": Command("FOCUS", "replace the history by a summary", needs_idle=True),
    "diff": Command("N", "show what the session, or one prompt, did to files"),
    "rewind": Command("N", "take back a prompt and all after it, files too", needs_idle=True),
    "resume": Command("WORDS", "find an earlier session and go on", True, session_commands.resume),
    "fork": Command("N", "go on in a copy, from before a prompt", True, session_commands.fork),
    "rename": Command("TITLE", "give the session a title", False, session_commands.rename),
    "clear": Command("", "start a new session", True, session_commands.clear),
    "queue": Command("TEXT", "run a prompt after this one", False, work_commands.queue),
    "unqueue": Command("N", "take a queued prompt back", False, work_commands.unqueue),
    "jobs": Command("stop N", "list background jobs, or stop one", False, work_commands.jobs),
    "permissions": Command("…", "list or change the rules", False, access_commands.permissions),
    "add-dir": Command("DIR", "count a folder as the project too", True, access_commands.add_dir),
    "mcp": Command("login NAME", "list MCP servers, or log in to one", False, access_commands.mcp),
    "init": Command("WISHES", "have the model write AGENTS.md", False, work_commands.init),
    "output": Command("", "show all of the last tool's output"),
    "exit": Command("", "leave"),
}


def parse(text: str) -> tuple[str, str] | None:
    """Split a /command into its name and argument. Return None for a path such as `/etc/hosts`."""
    match = _COMMAND.fullmatch(text.rstrip())
    return (match[1], match[2] or "") if match else None


class Commands:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._transcript = conversation.transcript
        self.offer: Callable[[str, Options], None] = lambda name, options: None
        """Lets the user choose the argument of a command."""
        self.custom: dict[str, Command] = {}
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

    async def learn(self) -> None:
        """Ask for the session's own commands. A built-in one hides another of its name."""
        listed = (await self.conversation.request("commands"))["commands"]
        self.custom.clear()
        for each in listed:
            if each["name"] not in COMMANDS:
                self.custom[each["name"]] = Command(each["argumentHint"], each["description"])
            elif each["name"] not in self._hidden:
                self._hidden.add(each["name"])
                problem = f"/{each['name']} is built in, so the file of that name is not used here."
                self._transcript.note(f"{problem} Rename it.", "yellow")

    async def run(self, name: str, argument: str) -> None:
        if name not in COMMANDS:
            await self.learn()  # its file may be new
            is_own = any(name in (each, each.rpartition(":")[2]) for each in self.custom)
            if is_own or not re.fullmatch("[a-z]+", name):
                await self.conversation.say(f"/{name} {argument}".rstrip())
                return
            remedy = "/help lists them. To send this as text, put a space before it."
            raise LurusError("usage", f"There is no command /{name}. {remedy}")
        if argument and not COMMANDS[name].argument:
            raise LurusError("usage", f"/{name} takes no argument.")
        if COMMANDS[name].needs_idle and self.conversation.is_running:
            raise LurusError("busy", f"/{name} must wait for the run to end. Ctrl-C cancels it.")
        action = COMMANDS[name].action or getattr(Commands, f"_{name}")
        await action(self, argument)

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

    async def _output(self, _: str) -> None:
        self._transcript.show_last_output()

    async def _mode(self, value: str) -> None:
        await self._choose_setting("mode", "mode", value)

    async def _approvals(self, value: str) -> None:
        await self._choose_setting("approvals", "approvals", value)

    async def _effort(self, value: str) -> None:
        await self._choose_setting("effort", "effort", value)

    async def _thinking(self, value: str) -> None:
        await self._choose_setting("thinking", "thinkingMode", value)

    async def _choose_setting(self, name: str, setting: str, value: str) -> None:
        if not value:
            self.offer(name, self.options[name])
        elif value in self.options[name]:
            await self._set(name, setting, value)
        else:
            raise LurusError("usage", f"/{name} takes one of: {', '.join(self.options[name])}.")

    async def _set(self, name: str, setting: str, value: str) -> None:
        await self.conversation.request("settings_update", settings={setting: value})
        waits = self.conversation.is_running and setting != "approvals"
        when = ", from the next prompt on" if waits else ""
        self._transcript.note(f"{name.capitalize()}: {value}{when}.")

    async def _model(self, value: str) -> None:
        if value:
            await self._set("model", "model", value)
            return
        assert self.conversation.state
        current = self.conversation.state["model"] or ""
        request = {"type": "models", "provider": current.partition("/")[0]}
        self.conversation.await_alone("Listing models")
        try:
            names = await self.conversation.connection.paged(request, "models")
        except LurusError as error:
            self._transcript.note(f"{error.message} Type a name as PROVIDER/NAME.", "yellow")
            names = []
        self.choose("model", {current: "in use"} | {n: "" for n in names if n != current})

    async def _compact(self, focus: str) -> None:
        if not self.conversation.has_history:
            self._transcript.note("There is nothing to compact yet.")
            return
        self.conversation.activity = "Compacting"
        await self.conversation.request("compact", instructions=focus)

    async def _diff(self, number: str) -> None:
        if number and not re.fullmatch(NUMBER, number):
            raise LurusError("usage", "/diff takes a prompt's number, or none for the session.")
        which = {"promptNumber": int(number)} if number else {}
        report: DiffReport = await self.conversation.request("diff", **which)
        for part in re.split(r"(?m)^diff --git ", report["diff"])[1:]:
            names, _, rest = part.partition("\n")
            self._transcript.note(names[len(names) // 2 + 1 :].replace("b/", "", 1), "bold")
            if "\n@@ " in rest:  # not so for a binary file or a change of mode
                self._transcript.block(diff_rows(diff_lines(rest[rest.index("\n@@ ") + 1 :])))
        for file in report["skipped"]:
            self._transcript.note(f"Not shown: {file['path']}: {file['reason']}", "yellow")
        if not (report["diff"] or report["skipped"]):
            self._transcript.note("No file was changed.")

    async def _rewind(self, number: str) -> None:
        prompts = await self.conversation.prompts()
        if not number:
            options = prompt_options(prompts)
            self.choose("rewind", options, "There is no prompt to take back.")
            return
        if not re.fullmatch(f"{NUMBER}|undo", number):
            problem = "/rewind takes a prompt's number, or `undo`. Give none to see the prompts."
            raise LurusError("usage", problem)
        which = {"undo": True} if number == "undo" else {"promptNumber": int(number)}
        rewound: Rewound = await self.conversation.request("rewind", **which)
        self.options.pop("rewind", None)
        went = f"Went back to before prompt {number}. `/rewind undo` returns."
        lines = ["Undid the rewind." if number == "undo" else went]
        lines += ["HEAD has moved since, and stays where it is."] * rewound["headMoved"]
        lines += [f"Restored {path}" for path in rewound["restored"]]
        lines += [f"Not restored: {file['path']}: {file['reason']}" for file in rewound["skipped"]]
        if ignored := rewound["ignoredPaths"]:
            lines.append(f"Ignored by git, so not restored: {', '.join(ignored)}")
        self._transcript.note("\n".join(lines), "yellow" if rewound["skipped"] else "dim")
        self.conversation.give_back(prompts.get(number, ""))

    def choose(self, name: str, options: Options, if_none: str = "") -> None:
        """Offer the arguments that a command may take."""
        self.options[name] = options
        if options:
            self.offer(name, options)
        else:
            self._transcript.note(if_none)
