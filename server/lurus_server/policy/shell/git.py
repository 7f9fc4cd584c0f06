"""git, whose subcommands range from reading to destroying history."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from lurus_server.policy.shell.expansion import UNKNOWN, Match, is_known
from lurus_server.policy.shell.files import delete
from lurus_server.policy.shell.git_config import configured_program
from lurus_server.policy.shell.options import split
from lurus_server.policy.shell.tables import names

if TYPE_CHECKING:
    from lurus_protocol.common import Category
    from lurus_server.policy.shell.invocation import Invocation
    from lurus_server.policy.shell.options import Arguments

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
_DESTRUCTIVE_ACTIONS = {
    ("stash", "clear"),
    ("stash", "drop"),
    ("reflog", "expire"),
    ("reflog", "delete"),
}
_INERT_SETTINGS = (
    "user.name", "user.email", "color.*", "advice.*", "core.quotepath", "core.autocrlf", "core.eol",
    "core.filemode", "core.ignorecase", "core.longpaths", "core.sparsecheckout", "core.abbrev",
    "commit.gpgsign", "tag.gpgsign", "init.defaultbranch", "pull.rebase", "pull.ff", "push.default",
    "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle", "rebase.auto*",
    "rerere.*", "diff.renames", "diff.algorithm", "diff.noprefix", "log.date", "log.decorate",
    "gc.auto", "core.excludesfile", "branch.*.remote", "branch.*.merge",
)  # fmt: skip


def git(call: Invocation) -> str:
    outer = split(
        call.arguments, "-C -c --git-dir --work-tree --namespace --config-env", wraps=True
    )
    _outer_options(call, outer)
    action, *arguments = outer.operands or ["version"]
    given = split(arguments, _OWN_VALUED.get(action, _VALUED))
    if _only_reads(action, given) and all(map(is_known, call.arguments)):
        call.use("list", ".")
    else:
        call.acts()
        _changes(call, action, given)
    call.shell.spend(20)  # for the files that are read next
    if action != "version" and (setting := configured_program(call.cwd)):
        # In ask and plan modes the project may be a stranger's, and nothing of it is to run.
        category: Category = "dangerous" if call.shell.read_only else "command"
        call.note(category, f"may run a program that the repository names in {setting}")
    _paths(call, action, given)
    return call.shell.places.root if arguments == ["--show-toplevel"] else UNKNOWN


def _outer_options(call: Invocation, outer: Arguments) -> None:
    for option, value in outer.options:
        if option == "-C":
            call.chdir(value)
        elif option == "-c":
            key, _, setting = value.partition("=")
            if not _is_inert(key) and (key.lower(), setting) != ("core.pager", "cat"):
                call.acts()
                if setting.startswith("!") or key.lower().endswith(
                    ("pager", "editor", "command", "fsmonitor", "external", "textconv")
                ):
                    call.shell.source(setting.removeprefix("!"), call, ())
                elif key.lower().startswith("alias."):
                    call.wraps(["git", *setting.split(), *outer.operands[1:]])
        elif option not in ("--no-pager", "-P", "--version", "--no-optional-locks"):
            call.note("dangerous" if call.shell.read_only else "command", "redirects git")
            call.mention(value)


def _only_reads(action: str, given: Arguments) -> bool:
    if any(option in _ACTING_OPTIONS for option, _ in given.options) or given.has("--output"):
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
    first = given.operands[0] if given.operands else ""
    return action in _SHOW_CONTENTS or action in _SHOW_NAMES or first in _LISTINGS.get(action, ())


def _changed_settings(given: Arguments) -> list[str]:
    operands = given.operands
    if given.has("-e --edit") or operands[:1] == ["edit"]:
        return ["*"]
    if operands[:1] in (["get"], ["list"]) or given.has("--get-all --get-regexp -l --list"):
        return []
    if operands[:1] in (["set"], ["unset"], ["rename-section"], ["remove-section"]):
        return operands[1:2] or ["*"]
    return operands[:1] if operands[1:] or given.has("--unset-all --remove-section") else []


def _changes(call: Invocation, action: str, given: Arguments) -> None:
    operands = given.operands
    dry = given.has("--dry-run") or (action in ("clean", "push") and given.has("-n"))
    if call.shell.places.classify_path(call.cwd) not in ("project", "protected"):
        looks = dry or action == "ls-remote" or _only_reads(action, given)
        call.use("list" if looks else "write", ".")
    if _loses_work(call, action, given) and not dry:
        call.note("dangerous", "throws away work or history")
    if action == "config":
        _configure(call, given)
    elif action.startswith("credential"):
        call.note("secret", "prints credentials")
    elif action in ("clone", "init", "worktree"):
        for name in operands[0 if action == "init" else 1 :]:
            call.mention(name, "write")
        if action == "init" and given.has("--template --separate-git-dir"):
            call.note("protected", "installs git hooks or configuration")
    elif (action, *operands[:1]) == ("bisect", "run"):
        call.wraps(call.words[call.words.index("run") + 1 :])
    elif action == "submodule" and "foreach" in operands:
        command = split(call.words[call.words.index("foreach") + 1 :], wraps=True).operands
        call.shell.source(" ".join(command), call, ())
    elif action == "rebase":
        for text in given.values("-x --exec"):
            call.shell.source(text, call, ())


def _loses_work(call: Invocation, action: str, given: Arguments) -> bool:
    operands = given.operands
    if action in _DESTRUCTIVE and (not _DESTRUCTIVE[action] or given.has(_DESTRUCTIVE[action])):
        return True
    if action == "push":
        return any(name.startswith(("+", ":")) for name in operands)
    if action == "restore" and given.has("--staged -S") and not given.has("--worktree -W"):
        return False
    if action in ("checkout", "restore"):
        whole = (call.shell.places.root, f"{call.shell.places.root}/*")
        written = [name.pattern if isinstance(name, Match) else name for name in operands if name]
        return any(name == ":/" or call.path(name) in whole for name in written)
    return (action, *operands[:1]) in _DESTRUCTIVE_ACTIONS


def _configure(call: Invocation, given: Arguments) -> None:
    changed = _changed_settings(given)
    if given.has("--global --system") and changed:
        call.changes_machine("changes git's settings outside the project")
    elif files := given.values("-f --file"):
        call.use("write", files[-1])
    elif not all(map(_is_inert, changed)):
        call.note("protected", "changes .git/config, which decides what git will run")


def _paths(call: Invocation, action: str, given: Arguments) -> None:
    for name in given.values("--output"):
        call.use("write", name)
    for name in given.values("-F --file --contents -f"):
        call.mention(name)
    operands = given.operands[action == "grep" and not given.has("-e") :]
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
        call.filters([n.rpartition(":")[2] for n in wanted if not os.path.lexists(call.path(n))])


def _is_inert(key: str) -> bool:
    return any(fnmatchcase(key.lower(), pattern) for pattern in _INERT_SETTINGS)
