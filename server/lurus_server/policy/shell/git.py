"""git, whose subcommands range from reading to destroying history."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

from lurus_server.git.settings import configured_program
from lurus_server.policy.shell.expansion import UNKNOWN, as_written, is_known
from lurus_server.policy.shell.files import delete
from lurus_server.policy.shell.invocation import Arguments, Invocation
from lurus_server.policy.shell.tables import names

_SHOW_CONTENTS = names("diff log show blame annotate grep cat-file diff-tree diff-index diff-files")
_SHOW_NAMES = names(
    "status ls-files ls-tree rev-parse rev-list describe shortlog merge-base name-rev show-ref "
    "for-each-ref check-ignore check-attr count-objects show-branch cherry range-diff version "
    "verify-pack"
)
# Subcommands that only read when their first operand is one of these; "" is none.
_LISTINGS = {
    "stash": ("list", "show"),
    "remote": ("", "get-url"),
    "worktree": ("list",),
    "reflog": ("", "show", "HEAD"),
    "submodule": ("", "status"),
    "notes": ("", "list", "show"),
}
_REF_FILTERS = "-l --list --contains --no-contains --merged --no-merged --points-at"
_REF_CHANGES = "-d -D -m -M -c -C -f -u --delete --move --copy --force --set-upstream-to " \
    "--unset-upstream --edit-description"  # fmt: skip
_ACTING_OPTIONS = names("--ext-diff --open-files-in-pager -O --show-signature --help")
_OUTER_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"
_VALUED = (
    "-m --message -F --file --grep --author --format --pretty -S -G -e -L --since --until --sort "
    "--exclude --output --exec --contents"
)
_OWN_VALUED = {
    "branch": "--sort --format",
    "tag": "--sort --format -m --message -F --file",
    "config": "-f --file --type --default",
    "grep": "-e -f -m -A -B -C",
    "rebase": "-x --exec",
    "restore": "-s --source",
}
# Options with which a subcommand loses work; "" is any use.
_DESTRUCTIVE = {
    "push": "-f --force --force-with-lease --mirror -d --delete --prune",
    "reset": "--hard",
    "clean": "-f --force",
    "checkout": "-f --force",
    "switch": "-f --force --discard-changes",
    "update-ref": "-d",
    "filter-branch": "",
    "filter-repo": "",
    "prune": "",
}
_DESTRUCTIVE_ACTIONS = {"stash": ("clear", "drop"), "reflog": ("expire", "delete")}
_PROGRAM_SETTINGS = ("pager", "editor", "command", "fsmonitor", "external", "textconv")
_INERT_SETTINGS = (
    "user.name", "user.email", "color.*", "advice.*", "core.quotepath", "core.autocrlf", "core.eol",
    "core.filemode", "core.ignorecase", "core.longpaths", "core.sparsecheckout", "core.abbrev",
    "commit.gpgsign", "tag.gpgsign", "init.defaultbranch", "pull.rebase", "pull.ff", "push.default",
    "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle", "rebase.auto*",
    "rerere.*", "diff.renames", "diff.algorithm", "diff.noprefix", "log.date", "log.decorate",
    "gc.auto", "core.excludesfile", "branch.*.remote", "branch.*.merge",
)  # fmt: skip


def git(call: Invocation) -> str:
    outer = Arguments(call.arguments, _OUTER_VALUED, wraps=True)
    _judge_outer_options(call, outer)
    action, *arguments = outer.operands or ["version"]
    given = Arguments(arguments, _OWN_VALUED.get(action, _VALUED))
    if _only_reads(action, given) and all(map(is_known, call.arguments)):
        call.use("list", ".")
    else:
        call.note_acting()
        _judge_changes(call, action, given)
    call.shell.spend(20)  # for the files that are read next
    if action != "version" and (setting := configured_program(call.cwd)):
        _note_unknown_program(call, f"may run a program that the repository names in {setting}")
    _judge_paths(call, action, given)
    return call.places.root if arguments == ["--show-toplevel"] else UNKNOWN


def _note_unknown_program(call: Invocation, problem: str) -> None:
    # In ask and plan modes the project may be a stranger's, and nothing of it is to run.
    call.note("dangerous" if call.shell.read_only else "command", problem)


def _judge_outer_options(call: Invocation, outer: Arguments) -> None:
    for option, value in outer.options:
        if option == "-C":
            call.chdir(value)
        elif option == "-c":
            key, _, setting = value.partition("=")
            if not _is_inert(key) and (key.lower(), setting) != ("core.pager", "cat"):
                call.note_acting()
                if setting.startswith("!") or key.lower().endswith(_PROGRAM_SETTINGS):
                    call.judge_script(setting.removeprefix("!"))
                elif key.lower().startswith("alias."):
                    call.judge_inner(["git", *setting.split(), *outer.operands[1:]])
        elif option not in ("--no-pager", "-P", "--version", "--no-optional-locks"):
            _note_unknown_program(call, "redirects git")
            call.mention(value)


def _only_reads(action: str, given: Arguments) -> bool:
    if given.names & _ACTING_OPTIONS or given.has("--output"):
        return False
    if action == "grep" and given.has("--open-files-in-pager"):
        return False
    if action in ("branch", "tag"):
        return not given.has(_REF_CHANGES) and (not given.operands or given.has(_REF_FILTERS))
    if action == "fsck":
        return not given.has("--lost-found")
    if action == "symbolic-ref":
        return len(given.operands) == 1 and not given.has("-d --delete")
    if action == "config":
        return not _changed_settings(given)
    return action in _SHOW_CONTENTS | _SHOW_NAMES or given.first in _LISTINGS.get(action, ())


def _changed_settings(given: Arguments) -> list[str]:
    operands = given.operands
    if given.has("-e --edit") or given.first == "edit":
        return ["*"]
    if given.first in ("get", "list") or given.has("--get-all --get-regexp -l --list"):
        return []
    if given.first in ("set", "unset", "rename-section", "remove-section"):
        return operands[1:2] or ["*"]
    return operands[:1] if operands[1:] or given.has("--unset-all --remove-section") else []


def _judge_changes(call: Invocation, action: str, given: Arguments) -> None:
    operands = given.operands
    dry = given.has("--dry-run") or (action in ("clean", "push") and given.has("-n"))
    if call.places.classify_path(call.cwd) not in ("project", "protected"):
        looks = dry or action == "ls-remote" or _only_reads(action, given)
        call.use("list" if looks else "write", ".")
    if _loses_work(call, action, given) and not dry:
        call.note("dangerous", "throws away work or history")
    if action == "config":
        _judge_config(call, given)
    elif action.startswith("credential"):
        call.note("secret", "prints credentials")
    elif action in ("clone", "init", "worktree"):
        for name in operands[0 if action == "init" else 1 :]:
            call.mention(name, "write")
        if action == "init" and given.has("--template --separate-git-dir"):
            call.note("protected", "installs git hooks or configuration")
    elif action == "bisect" and given.first == "run":
        call.judge_inner(call.words[call.words.index("run") + 1 :])
    elif action == "submodule" and "foreach" in operands:
        command = Arguments(call.words[call.words.index("foreach") + 1 :], wraps=True).operands
        call.judge_script(" ".join(command))
    elif action == "rebase":
        for text in given.values("-x --exec"):
            call.judge_script(text)


def _loses_work(call: Invocation, action: str, given: Arguments) -> bool:
    operands = given.operands
    if action in _DESTRUCTIVE and (not _DESTRUCTIVE[action] or given.has(_DESTRUCTIVE[action])):
        return True
    if action == "push":
        return any(name.startswith(("+", ":")) for name in operands)
    if action == "restore" and given.has("--staged -S") and not given.has("--worktree -W"):
        return False
    if action in ("checkout", "restore"):
        whole = (call.places.root, f"{call.places.root}/*")
        written = map(as_written, filter(None, operands))
        return any(name == ":/" or call.path(name) in whole for name in written)
    return given.first in _DESTRUCTIVE_ACTIONS.get(action, ())


def _judge_config(call: Invocation, given: Arguments) -> None:
    changed = _changed_settings(given)
    if given.has("--global --system") and changed:
        call.note_machine_change("changes git's settings outside the project")
    elif files := given.values("-f --file"):
        call.use("write", files[-1])
    elif not all(map(_is_inert, changed)):
        call.note("protected", "changes .git/config, which decides what git will run")


def _judge_paths(call: Invocation, action: str, given: Arguments) -> None:
    for name in given.values("--output"):
        call.use("write", name)
    for name in given.values("-F --file --contents -f"):
        call.mention(name)
    operands = given.operands
    if action == "grep" and not given.has("-e"):
        operands = operands[1:]  # the first is the pattern
    if action in _SHOW_NAMES or action == "reset" or (action == "rm" and given.has("--cached")):
        return
    for name in operands:
        if action in ("rm", "mv") and not (action == "mv" and name is operands[-1]):
            delete(call, name)
        elif action in ("checkout", "restore", "mv"):
            call.mention(name, "write")
        else:
            call.mention(name)
    if action in _SHOW_CONTENTS:
        # `HEAD:.env` needs no such file on disk, and `:!.env` leaves it out.
        wanted = [name for name in operands if not name.startswith((":!", ":^", ":(exclude"))]
        absent = [name for name in wanted if not os.path.lexists(call.path(name))]
        call.judge_filters([name.rpartition(":")[2] for name in absent])


def _is_inert(key: str) -> bool:
    return any(fnmatchcase(key.lower(), pattern) for pattern in _INERT_SETTINGS)
