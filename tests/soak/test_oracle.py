"""Random work by two sessions, a worktree and a user, judged by reading every file.

    uv run pytest tests/soak/test_oracle.py --full      # over 2,000 sequences, 200 of them caseless
    LURUS_TEST_SEED=7 uv run pytest tests/soak/test_oracle.py --full -k caseless

1. No content that existed before a rewind or an apply is beyond the reach of an undo.
2. Every unignored file that a prompt changed is in `changedFiles` or named as skipped.
3. Exit 0 means that the tree is what the report says.
4. A worktree's patch, applied to its first tree, gives its last. It names the files in which it
   keeps the user's work that a stash or a switch took away.
5. Without force, nothing takes back what the user or another session wrote. The exception is a
   save during a command that no editor reports.

A failure prints the story of its sequence. The run ends with counts of what was done.
"""

import collections
import contextlib
import itertools
import os
import random
import shutil
import traceback

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from support.caseless import ignoring_case
from support.model_server import Call
from support.oracle.actions import Actions, clear, make_templates
from support.oracle.actor import Actor, Director
from support.oracle.ledger import UNHEARD, USER, Ledger, Prompt
from support.oracle.patches import check_applied, check_patch, patched

SEED = os.environ.get("LURUS_TEST_SEED", "0")
STEP_COUNT = 10  # beside the first prompt and the last rewind
# There is one rule for all, since Hypothesis would switch most rules off in most sequences.
STEPS = ["prompt"] * 8 + ["save"] * 3 + ["rewind"] * 5 + ["undo"] * 3 + ["apply"] * 3
INTERFERENCES = ["reported", "reported", "unreported", "prompt", "prompt", "rewind", "apply"]
PROJECTS = ["small"] * 9 + ["nested"] * 6 + ["plain"] * 3 + ["large"] * 2
# These are rare, since each starts a process.
KILL_SHARE, COMMAND_SHARE = 0.03, 0.03
GIT_CONFIG = """
[user]
name = Test
email = test@example.com
[protocol "file"]
allow = always
[maintenance]
auto = false
"""


class Stage:
    """What a test's sequences share: a home, three daemons and the projects' templates."""

    def __init__(self, scratch, model, folder, salt, *, is_caseless):
        self.scratch, self.salt, self.is_caseless = scratch, salt, is_caseless
        self.counts = collections.Counter()
        self._folders = (folder / str(number) for number in itertools.count())
        scratch.write(scratch.home / ".gitconfig", GIT_CONFIG)
        model.judge, model.script = False, Director()
        # The sandbox would refuse some of git's work, so only one daemon has it.
        flags = {
            "Ann": ["--approvals", "sandboxed"],
            "Ben": ["--sandbox", "off", "--model", "openai-chat/gpt-5"],  # who gets `apply_patch`
            "Wes": ["--sandbox", "off"],
        }
        self.actors = [Actor(name, scratch, model.script, each) for name, each in flags.items()]
        self.templates = scratch.folder / "templates"
        make_templates(self.templates, scratch.env)

    def new_project(self, kind):
        root = shutil.copytree(self.templates / kind, next(self._folders), symlinks=True)
        for config in root.glob("**/.git/**/config") if self.is_caseless else ():
            self.scratch.git("config", "--file", config, "core.ignorecase", "true")
        if kind == "large":  # so that its index vouches for the copies
            self.scratch.git("update-index", "-q", "--refresh", cwd=root)
        return root

    def ledger_of(self, root):
        return Ledger(root, self.scratch.env, self.scratch.project / ".git")


class Machine(RuleBasedStateMachine):
    """One sequence, in a project of its own."""

    def __init__(self, stage):
        super().__init__()
        self.stage, self.story, self.steps, self.has_failed = stage, [], 0, False
        self.actions = Actions(stage.templates / "library")
        self.home, self.worker = None, stage.actors[2]  # who works in a worktree

    @initialize(number=st.integers(0, 1 << 32))
    def start(self, number):
        self.rng = random.Random(f"{self.stage.salt} {number}")
        self.tell("project", kind := self.rng.choice(PROJECTS))
        self.home = self.stage.ledger_of(self.stage.new_project(kind))
        self.actors = self.rng.sample(self.stage.actors[:2], 2)
        if kind != "plain" and self.rng.random() < 0.5:
            self.actors.insert(self.rng.randint(0, 1), self.worker)
        with self.telling_failure():
            self.prompt(self.any_actor())

    @rule(number=st.integers(0, 1 << 32))
    def take_step(self, number):
        self.rng.seed(self.rng.getrandbits(64) + number)
        self.steps += 1
        with self.telling_failure():
            getattr(self, self.rng.choice(STEPS))(self.any_actor())

    def teardown(self):
        try:
            if self.steps and not self.has_failed:
                with self.telling_failure():
                    self.finish()
        finally:
            for actor in self.stage.actors:
                actor.end()

    def finish(self):
        """Rewind once more, and then fetch back all that any restore has replaced."""
        if self.worker.prompts:
            self.apply()
        self.rewind(self.any_actor())
        restores = [(a, n) for a in self.actors for n in a.restores]
        for actor, number in self.rng.sample(restores, len(restores)):
            if (restore := actor.restores[number]).replaced:
                self.tell("reach", "an undo", f"{number} of {actor}")
                if actor.request("rewind", undo=True, undoNumber=number, force=True)["skipped"]:
                    self.tell("reach", "an undo once obstacles are cleared")
                    clear(restore.ledger.root)
                    actor.request("rewind", undo=True, undoNumber=number, force=True)
                restore.ledger.note(actor)
                restore.ledger.check_brought_back(restore, [])
        self.stage.counts.update({"SEQUENCES": 1, "STEPS": self.steps + 2})

    def any_actor(self):
        """Choose a session that is not in a prompt, mostly the first, and open it if need be."""
        idle = [actor for actor in self.actors if not actor.is_busy]
        actor = idle[0] if self.rng.random() < 0.7 else self.rng.choice(idle)
        if not actor.session:
            root = actor.start(cwd=str(self.home.root), worktree=actor is self.worker)
            actor.ledger = self.home
            if actor is self.worker:
                self.tell("worktree", "made", root)
                actor.ledger, self.copied_at = self.stage.ledger_of(root), self.home.moment
                missing = self.home.unignored() - actor.ledger.files.keys()
                assert not missing, f"the worktree lacks {missing}"
        return actor

    def prompt(self, actor, *, is_inner=False):
        ledger, rng = actor.ledger, self.rng
        number = len(actor.prompts) + 1
        prompt = actor.prompts[number] = Prompt(actor, ledger.moment)
        self.tell("prompt", "during another's command" if is_inner else "alone", actor, number)
        actor.begin_prompt()
        for _ in range(rng.choice([1, 1] if is_inner else [1, 1, 2, 3])):
            moment, unignored = ledger.moment, ledger.unignored()
            is_alive = self.call(actor, may_pause=not is_inner)
            if ledger.moment > moment:
                ledger.close_call(prompt, moment, unignored | ledger.unignored())
            if not is_alive:
                diff = actor.request("diff", promptNumber=number)
                assert "." in [each["path"] for each in diff["skipped"]]
                return
            if rng.random() < 0.15:
                self.save(actor, "between calls")
        done = actor.end_prompt()
        uncertain = [each["path"] for each in done.get("uncertainChanges", ())]
        assert "." not in uncertain, done["uncertainChanges"]
        self.tell(
            "done", "with doubts" if uncertain else "certain", done["changedFiles"], uncertain
        )
        ledger.check_named(prompt, [*done["changedFiles"], *uncertain])
        ledger.check_claims(prompt, {*done["changedFiles"]} - {*uncertain})

    def call(self, actor, *, may_pause):
        """Make a tool call, and return whether the daemon has survived it."""
        ledger, rng = actor.ledger, self.rng
        if rng.random() < 0.2:
            kind, calls = self.actions.edit(rng, ledger.files, by_patch=actor.name == "Ben")
            for call in calls:
                actor.call(call)
                result = actor.await_result()
            self.note_call(actor, "tool", [kind], calls[-1].input, result)
            return True
        count = rng.choice([1, 1, 2, 3])
        commands = [self.actions.command(rng, ledger.files) for _ in range(count)]
        kinds, texts = zip(*commands, strict=True)
        if not may_pause or rng.random() < 0.65:
            actor.call(Call("Bash", {"command": "; ".join(texts)}))
            self.note_call(actor, "command", kinds, texts, actor.await_result())
            return True
        is_killed = rng.random() < KILL_SHARE
        cut = count if is_killed else rng.randint(0, count)
        with actor.call_and_pause(*("; ".join(["true", *t]) for t in (texts[:cut], texts[cut:]))):
            self.note_call(actor, "command", kinds[:cut], texts[:cut], "and it pauses")
            self.interfere(actor)
            if is_killed:
                self.tell("kill", "during a command")
                actor.kill()
                return False
        self.note_call(actor, "command", kinds[cut:], texts[cut:], actor.await_result())
        return True

    def note_call(self, actor, group, kinds, *details):
        changes = actor.ledger.note(actor)
        self.stage.counts.update(f"{group}: {kind}" for kind in kinds)
        self.tell("call", "changes files" if changes else "changes none", *details, changes=changes)

    def interfere(self, actor):
        """Have somebody else act while the actor's command waits."""
        what = self.rng.choice(INTERFERENCES)
        if what == "prompt":
            self.prompt(self.any_actor(), is_inner=True)
        elif what == "rewind" and (other := self.any_actor()).prompts:
            self.tell("rewind", "during another's command")
            self.rewind(other)
        elif what == "apply" and self.worker.prompts and not self.worker.is_busy:
            self.tell("apply", "during another's command")
            self.apply()
        else:
            self.save(actor, "unreported" if what == "unreported" else "reported")

    def save(self, actor, when="between prompts"):
        ledger = actor.ledger
        kind, name = self.actions.save(self.rng, ledger.root, ledger.files)
        if kind == "fails":  # so no editor reports it
            changes = ledger.note(USER)
        elif when == "reported":
            next(a for a in self.stage.actors if not a.is_busy).report_save(ledger.root / name)
            changes = ledger.note(UNHEARD, but={name: USER})  # it may have other names
        else:
            waiting = [
                a for a in self.actors if a.is_busy and a.ledger is ledger and a is not actor
            ]
            is_unheard = when == "unreported" or waiting
            changes = ledger.note(UNHEARD if is_unheard else USER)
        self.tell("save", when, kind, name, changes=changes)

    def rewind(self, actor):
        if not actor.prompts:
            return self.prompt(actor)
        events = actor.request("session_history")["events"]
        numbers = [each["promptNumber"] for each in events if each["type"] == "user_message"]
        fields = {"promptNumber": self.rng.choice(numbers or [1])}
        if self.rng.random() < 0.05:
            fields["files"] = False
        return self.take_back(actor, fields)

    def undo(self, actor):
        if not (entries := actor.request("undo_list")["entries"]):
            return self.rewind(actor)
        fields, entry = {"undo": True}, self.rng.choice(entries)
        if not entry["stands"] or self.rng.random() < 0.5:
            fields["undoNumber"] = entry["undoNumber"]
        return self.take_back(actor, fields)

    def take_back(self, actor, fields):
        """Rewind or undo, and judge what happens."""
        fields["force"], ledger = self.rng.random() < 0.3, actor.ledger
        group = "undo" if "undo" in fields else "rewind"
        preview = actor.request("rewind", dryRun=True, **fields)
        assert not ledger.note(actor)
        if preview["type"] == "error":
            assert preview["code"] == "not_found", preview
            return self.tell(group, "refused", actor, fields)
        if group == "undo":  # which may be of an apply, in the checkout
            undone = actor.restores[preview["undone"]["undoNumber"]]
            ledger = undone.ledger
        report = self.restore(actor, group, fields, preview)
        changes = ledger.note(actor)
        if not report:
            assert not changes
            return self.tell(group, "taken back after a kill", actor, fields)
        assert "skipped" in report, f"{fields} failed: {report}"
        skipped = ledger.names(each["path"] for each in report["skipped"])
        outcome = "skips some" if skipped else "changes files" if changes else "changes none"
        outcome += " by force" if fields["force"] else ""
        number = report["undoNumber"]
        self.tell(group, outcome, actor, fields, number, report["skipped"], changes=changes)
        for each in (preview, report):
            ledger.check_report(changes, each["restored"], each["deleted"])
        actor.restores[number] = ledger.restore_of(changes)
        if group == "undo":
            moment = undone.moment
            ledger.check_brought_back(undone, skipped)
        else:
            moment = actor.prompts[fields["promptNumber"]].moment
            if "." not in skipped and "files" not in fields:
                ledger.check_taken_back(actor, moment, skipped)
        if not fields["force"]:
            ledger.check_others_work(actor, moment, changes)
            if group == "rewind":
                ledger.check_others_contents(actor, moment, changes)
        return None

    def restore(self, actor, group, fields, preview):
        """Make the restore in one of three ways. Return its report, or None if a kill undid it."""
        way = self.rng.random()
        if way < KILL_SHARE and preview["restored"]:
            self.tell("kill", "during a restore")
            actor.kill_during("rewind", self.rng.uniform(0, 0.01), **fields)
            numbers = [each["undoNumber"] for each in actor.request("undo_list")["entries"]]
            return preview if preview["undoNumber"] in numbers else None
        if way < 1 - COMMAND_SHARE:
            return actor.request("rewind", **fields)
        arguments = [group, fields.get("promptNumber") or fields.get("undoNumber")]
        arguments += [fields["force"] and "--force", "files" in fields and "--keep-files"]
        code, report = actor.run(*filter(None, arguments), "--trust", cwd=self.home.root)
        self.tell("lurus sessions", f"{group} exits {code}", report)
        assert code == bool(report["skipped"])
        return report

    def apply(self, actor=None):
        """Judge the worktree's patch, and then apply it. Without a worktree, `actor` prompts."""
        worker, home = self.worker, self.home
        if not worker.prompts:
            return self.prompt(actor)
        last, is_whole = self.read_last_tree()
        if self.rng.random() < COMMAND_SHARE:
            code, report = worker.run("apply", cwd=home.root)
            self.tell("lurus sessions", f"apply exits {code}", report)
            assert code == ("files" not in report)
        else:
            report = worker.request("session_apply")
        changes = home.note(worker)
        assert not worker.ledger.note(worker)
        if "files" not in report:
            self.tell("apply", "conflicts", report, changes=changes)
            assert "patch_conflict" in str(report) and not changes
            return None
        self.tell("apply", "changes files" if changes else "changes none", report, changes=changes)
        assert is_whole
        home.check_report(changes, report["files"], report["deleted"])
        check_applied(worker, home, self.copied_at, last, changes)
        if changes:
            worker.restores[report["undoNumber"]] = home.restore_of(changes)
        return None

    def read_last_tree(self):
        """Return the worktree's first tree as patched, and whether the patch claims to be whole."""
        worktree, scratch = self.worker.ledger, self.stage.scratch
        diff = self.worker.request("diff", asFile=True)
        assert diff["type"] == "result", diff
        named = [*diff.get("keptPaths", ()), *(each["path"] for each in diff["skipped"])]
        kind = "names exceptions" if named else "whole" if diff["files"] else "empty"
        self.tell("patch", kind, diff.get("keptPaths"), diff["skipped"])
        last = patched(worktree.first, diff["patchFile"], scratch.folder / "patched", scratch.env)
        check_patch(worktree, last, named)
        return last, not diff["skipped"]

    def tell(self, group, kind, *details, changes=()):
        self.stage.counts[f"{group}: {kind}"] += 1
        self.story.append(f"{group}, {kind}: {' '.join(f'{each!s:.400}' for each in details)}")
        for _, path, *versions in changes[:12]:
            before, after = (v and f"{v[0]} {v[1][-24:]!r}" for v in versions)
            self.story.append(f"        {path!r}: {before} -> {after}")

    @contextlib.contextmanager
    def telling_failure(self):
        try:
            yield
        except Exception:
            self.has_failed = True
            story = "\n".join(self.story).encode(errors="backslashreplace").decode()
            # Timing decides too much for Hypothesis to replay or shrink it.
            raise Failure(f"in {self.home.root}\n{story}\n{traceback.format_exc(-1)}") from None


class Failure(BaseException):
    """A sequence's story, which Hypothesis lets through."""


def pytest_generate_tests(metafunc):
    # Each has ten sequences, of which Hypothesis now and then ends one before its first step.
    plain, caseless = (184, 21) if metafunc.config.getoption("--full") else (1, 1)
    parts = [*(f"plain-{n}" for n in range(plain)), *(f"caseless-{n}" for n in range(caseless))]
    metafunc.parametrize("part", parts)


@pytest.mark.timeout(600)
def test_no_work_is_lost(scratch, model, part, size, record_property):
    (folder := scratch.folder / "projects").mkdir()
    is_caseless = part.startswith("caseless")
    with contextlib.ExitStack() as mounts:
        if is_caseless:
            (sessions := scratch.state / "sessions").mkdir(0o700, parents=True)  # for worktrees
            for each in (folder, sessions):
                mounts.enter_context(ignoring_case(each))
        stage = Stage(scratch, model, folder, f"{SEED} {part}", is_caseless=is_caseless)
        options = settings(
            max_examples=size(1 if is_caseless else 5, 10),
            stateful_step_count=STEP_COUNT,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        try:
            run_state_machine_as_test(seed(stage.salt)(lambda: Machine(stage)), settings=options)
        except Failure as failure:
            raise pytest.fail.Exception(str(failure), pytrace=False) from None
        finally:
            record_property(f"oracle, {part.partition('-')[0]}", dict(stage.counts))
            scratch.close()
