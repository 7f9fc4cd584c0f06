"""Notes who changed which file, by reading all of them, and holds lurus's reports to that.

Only one party acts at a time, and `note` is called after each, so nothing here is guessed. A
version is a file's permissions and bytes, or a link's target, or None.
"""

import os
import subprocess
from typing import Any, NamedTuple

from support.trees import differing, tree

USER = "the user"
UNHEARD = "the user, during a command, with no report"


class Change(NamedTuple):
    author: Any  # USER, UNHEARD or an actor
    path: str
    before: Any
    after: Any


class Prompt:
    """One prompt's changes. A file that a call leaves as the prompt found it is not changed."""

    def __init__(self, actor, moment):
        self.actor, self.moment = actor, moment
        self.first = {}  # the version of each path before the first call during which it changed
        self.changed = set()


class Restore(NamedTuple):
    """A rewind, an undo or an apply, as the ledger saw it."""

    ledger: Any
    moment: int  # just after it
    replaced: dict  # the version that each path had before it


def shown(path):
    """Spell a name as the wire does, which is UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def files_in(root):
    found = tree(root, folders=False)
    return {name: each for name, each in found.items() if os.path.basename(name) != ".git"}


class Ledger:
    """The history of one folder. A moment is the number of changes before it."""

    def __init__(self, root, env, empty_repository):
        self.root, self._env, self._empty_repository = root, env, empty_repository
        self.files = dict(sorted(files_in(root).items()))  # those changed last come first
        self.first, self.changes = self.files, []
        self._ignored = set()  # the indexes of the changes that a prompt made to ignored files

    @property
    def moment(self):
        return len(self.changes)

    def note(self, author, *, but=None):
        """Ascribe all that has changed to `author`, or to whom `but` names for a path."""
        before, now = self.files, files_in(self.root)
        paths = sorted(differing(before, now))
        new = [Change((but or {}).get(p, author), p, before.get(p), now.get(p)) for p in paths]
        self.files = {path: now[path] for path in (*paths, *before) if path in now}
        self.changes += new
        return new

    def restore_of(self, changes):
        return Restore(self, self.moment, {each.path: each.before for each in changes})

    def names(self, paths):
        """Spell a report's paths relative to the folder, if they are absolute."""
        return {path.removeprefix(f"{self.root}/") for path in paths}

    def unignored(self, folder=""):
        """Ask each repository's own git which of its files it does not ignore."""
        place = self.root / folder
        command = ["git", "ls-files", "-zco", "--exclude-standard"]
        if not self._is_repository(folder):
            command[1:1] = ["--git-dir", self._empty_repository, "--work-tree", place]
        output = subprocess.run(command, cwd=place, env=self._env, capture_output=True).stdout
        names, inner = set(), set()
        for name in filter(None, os.fsdecode(output).split("\0")):
            parts = name.rstrip("/").split("/")
            above = (folder + "/".join(parts[: n + 1]) + "/" for n in range(len(parts)))
            if repository := next(filter(self._is_repository, above), None):
                inner.add(repository)
            elif folder + name in self.files:
                names.add(folder + name)
        return names.union(*map(self.unignored, inner))

    def _is_repository(self, folder):
        place = self.root / folder
        return os.path.lexists(place / ".git") and place.resolve() == place

    def close_call(self, prompt, moment, unignored):
        """Add to a prompt what its tool call since `moment` has left changed."""
        before, last = {}, {}
        for index, change in enumerate(self.changes[moment:], moment):
            before.setdefault(change.path, change.before)
            last[change.path] = change
            if change.author is prompt.actor and change.path not in unignored:
                self._ignored.add(index)
        for path, (author, _, _, after) in last.items():
            if author is not USER:
                prompt.first.setdefault(path, before[path])
            if path in prompt.first and after == prompt.first[path]:
                del prompt.first[path]
                prompt.changed.discard(path)
            elif author is prompt.actor and path in unignored and after != before[path]:
                prompt.changed.add(path)

    def check_named(self, prompt, named):
        """Every unignored file that a prompt changed is named."""
        missing = set(map(shown, prompt.changed)) - set(named)
        assert not missing, f"changed, and not named: {missing}"

    def check_claims(self, prompt, claimed):
        """A prompt claims for certain only what it changed, or could not tell from its own."""
        authors = prompt.actor, UNHEARD
        own = {shown(c.path) for c in self.changes[prompt.moment :] if c.author in authors}
        assert set(claimed) <= own, f"claimed, and not changed: {set(claimed) - own}"

    def check_report(self, changes, restored, deleted):
        """A restore changes the files that it lists, and no others."""
        for listed, real in ((restored, changes), (deleted, [c for c in changes if not c.after])):
            wrong = self.names(listed) ^ {shown(each.path) for each in real}
            assert not wrong, f"the report is wrong about: {wrong}"

    def check_taken_back(self, actor, moment, skipped):
        """No file that is not skipped holds what the actor has put there since `moment`."""
        allowed, own = {}, set()
        for index, (author, path, before, after) in enumerate(self.changes[moment:], moment):
            allowed.setdefault(path, {before})
            if author is actor and index not in self._ignored:
                own.add(path)
            else:
                allowed[path].add(after)
        left = {p for p in own if self.files.get(p) not in allowed[p] and shown(p) not in skipped}
        assert not left, f"neither taken back nor skipped: {left}"

    def check_brought_back(self, restore, skipped):
        """Each file that is not skipped holds what it held before the `restore`."""
        wrong = {path for path, old in restore.replaced.items() if self.files.get(path) != old}
        assert not (left := {shown(p) for p in wrong} - set(skipped)), f"not brought back: {left}"

    def check_others_work(self, actor, moment, changes):
        """The `changes` of an unforced restore to `moment` spare what others have written."""
        past = self.changes[moment : self.moment - len(changes)]
        for _, path, _, after in changes:
            own, kept = set(), None  # `kept` are the versions that build on the others' last write
            for change in (each for each in past if each.path == path):
                own = own or {change.before}
                if change.after in own:  # it is back as the actor had left it
                    kept = None
                elif change.author not in (actor, UNHEARD):
                    kept = set()
                if change.author in (actor, UNHEARD):
                    own.add(change.after)
                if kept is not None:
                    kept.add(change.after)
            assert kept is None or after in kept, f"another's work is taken back: {path!r}"

    def check_others_contents(self, actor, moment, changes):
        """An unforced rewind leaves a copy of what others wrote, even if a prompt has moved it."""
        seen, theirs = set(), set()
        for index, (author, _, *versions) in enumerate(self.changes[: self.moment - len(changes)]):
            before, after = (each and each[1] for each in versions)
            if author is not actor or index in self._ignored:
                theirs.discard(before)  # they may have meant it to go
            if index >= moment and author not in (actor, UNHEARD) and after not in seen:
                theirs.add(after)
            seen |= {before, after}
        theirs -= {content for _, content in (*self.first.values(), *self.files.values())}
        gone = [c.path for c in changes if c.before and c.before[1] and c.before[1] in theirs]
        assert not gone, f"the last copy of another's work is taken back: {gone}"
