"""A repository on a forge, a person's clone of it, and the CI jobs that its events start."""

import itertools
import json
from typing import NamedTuple

from support.gitea import WORKFLOWS
from support.model_server import Call
from support.review import BEFORE, commit


class Job:
    """One job, with a checkout like that of actions/checkout: shallow, and with no login."""

    def __init__(self, site, event, folder):
        self._site, self.folder, self.checkout = site, folder / "task", folder / "checkout"
        self.event = site.scratch.write(folder / "event.json", event)
        url = (
            site.forge.push_url if "://" in site.forge.push_url else f"file://{site.forge.push_url}"
        )
        site.scratch.git("clone", "-q", "--depth=1", url, str(self.checkout))
        site.scratch.git("remote", "remove", "origin", cwd=self.checkout)

    def fetch(self, *flags, token=None):
        return self._with_token("fetch", flags, token, self.checkout)

    def run(self, *flags, env=None):
        return self._site.scratch.run("bot", "run", self.folder, *flags, cwd=self.checkout, env=env)

    def publish(self, *flags):
        return self._with_token("publish", flags, None, self._site.scratch.home)

    def change_result(self, **fields):
        path = self.folder / "result.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    def _with_token(self, step, flags, token, cwd):
        forge = self._site.forge
        env = {"LURUS_FORGE_TOKEN": token or forge.token, "LURUS_API_KEY": None}
        env |= {"GITHUB_EVENT_PATH": str(self.event), "GITHUB_API_URL": forge.api_url}
        return self._site.scratch.run("bot", step, self.folder, *flags, cwd=cwd, env=env)


class Handled(NamedTuple):
    job: Job
    codes: tuple[int, int, int]
    log: str


class Site:
    """`forge` is a `support.github.GitHub` or a `support.gitea.Repository`."""

    def __init__(self, scratch, forge):
        self.scratch, self.forge, self._jobs = scratch, forge, itertools.count()
        self.first = self.push("main", {"a.txt": BEFORE, **WORKFLOWS})
        forge.await_default_branch()

    def push(self, branch, files, url=None, parent=None):
        """Commit in the person's clone, and force a branch there."""
        if parent:
            self.scratch.git("reset", "-q", "--hard", parent)
        head = commit(self.scratch, files)
        self.scratch.git("push", "-qf", url or self.forge.push_url, f"HEAD:refs/heads/{branch}")
        return head

    def show(self, branch, *arguments):
        """Return what `git show` says of a branch's last commit, as the forge has it."""
        self.scratch.git("fetch", "-q", self.forge.push_url, branch)
        return self.scratch.git(
            "show", *(arguments or ["--format=", "--name-status"]), "FETCH_HEAD"
        )

    def tip(self, branch):
        return self.branches()[branch]

    def branches(self):
        rows = self.scratch.git("ls-remote", "--heads", self.forge.push_url).splitlines()
        return {name.removeprefix("refs/heads/"): sha for sha, name in map(str.split, rows)}

    def said(self, number):
        """Return the bot's comments, in the conversation and on lines."""
        is_pull = any(pull["number"] == number for pull in self.forge.pulls())
        posts = self.forge.comments(number) + (self.forge.line_comments(number) if is_pull else [])
        return [each["body"] for each in posts if each["user"]["login"] == self.forge.bot]

    def job(self, event):
        return Job(self, event, self.scratch.folder / f"job-{next(self._jobs)}")

    def handle(self, event, *flags, both=()):
        """Run the three steps. `flags` are for `run`, and `both` for the other two."""
        job = self.job(event)
        steps = job.fetch(*both), job.run(*flags), job.publish(*both)
        log = "".join(step.stderr for step in steps)
        return Handled(job, tuple(step.returncode for step in steps), log)


def shell(command):
    return Call("Bash", {"command": command})


def text_of(request):
    return "\n".join(request.user_texts)
