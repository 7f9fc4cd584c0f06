"""A real Gitea on loopback, with a stand-in for the runner of its workflows."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import time

import httpx2
import pytest

PASSWORD = "only-on-loopback-1"
_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$50
[oauth2]
ENABLED = false
[api]
MAX_RESPONSE_ITEMS = 2
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
[log]
LEVEL = Warn
"""

WORKFLOWS = {
    ".gitea/workflows/bot.yml": """\
on:
  issues: {types: [opened, labeled, assigned]}
  issue_comment: {types: [created]}
  pull_request:
  pull_request_review_comment: {types: [created]}
  workflow_run: {workflows: [tests], types: [completed]}
jobs:
  bot: {runs-on: bot, steps: [{run: lurus}]}
""",
    ".gitea/workflows/tests.yml": """\
name: tests
on: pull_request
jobs:
  unit: {runs-on: tests, steps: [{run: check}]}
""",
}


@contextlib.contextmanager
def running(folder):
    program = os.environ.get("LURUS_TEST_GITEA") or shutil.which("gitea")
    if not program:
        pytest.skip("needs gitea")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        (settings := folder / "app.ini").write_text(_SETTINGS.format(port=port))
        command = [program, "--work-path", str(folder), "--config", str(settings)]
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": "git"}
        admin = ["--username", "owner", "--password", PASSWORD, "--email", "owner@example.com"]
        for step in (["migrate"], ["admin", "user", "create", "--admin", *admin]):
            subprocess.run([*command, *step], env=env, check=True, capture_output=True)
        # It takes a socket that listens already as descriptor 3, so the system can pick the port.
        # It then sends SIGTERM to its parent, as after a restart, so a shell stands between us.
        start = f'trap "" TERM; LISTEN_FDS=1 "$@" web 3<&{listener.fileno()}; exit'
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(
                ["bash", "-c", start, "-", *command],
                env=env,
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    try:
        with httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as http:
            yield Gitea(http)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _until(find):
    """Gitea does some of its work after it has answered. The test's own time limit ends this."""
    while not (found := find()):
        time.sleep(0.05)
    return found


class Gitea:
    """The server, its accounts, and a runner for each of the two workflows."""

    def __init__(self, http):
        self.http, self.names = http, (f"r{number}" for number in itertools.count())
        for user in ("writer", "stranger", "helper"):
            account = {"username": user, "email": f"{user}@example.com", "password": PASSWORD}
            self.api("owner", "POST", "/admin/users", account | {"must_change_password": False})
        token = {"name": "bot", "scopes": ["write:repository", "write:issue", "read:user"]}
        self.token = self.api("helper", "POST", "/users/helper/tokens", token)["sha1"]

    def api(self, user, method, path, body=None):
        response = self.http.request(method, f"/api/v1{path}", json=body, auth=(user, PASSWORD))
        assert response.is_success, response.text
        return response.json() if response.content else None


class Runner:
    """Takes jobs as Gitea's own runner does, and so gets the events that a workflow would."""

    def __init__(self, http, token, label):
        self._http, self._headers = http, {}
        runner = self.call("Register", name=label, token=token, labels=[label])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def call(self, method, **body):
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        return self._http.post(path, json=body, headers=self._headers).raise_for_status().json()

    def take(self, is_wanted):
        while True:
            task = _until(lambda: self.call("FetchTask").get("task"))
            if is_wanted(task["context"]["event"]):
                return task


class Repository:
    """A private repository. What a person does returns the event that it causes."""

    bot = "helper"

    def __init__(self, gitea):
        self._gitea, self.token, self._name = gitea, gitea.token, next(gitea.names)
        self._url = str(gitea.http.base_url).rstrip("/")
        self.api_url, self.push_url = f"{self._url}/api/v1", self._git_url("writer", "owner")
        repository = {"name": self._name, "private": True, "default_branch": "main"}
        gitea.api("owner", "POST", "/user/repos", repository)
        for user, right in {"writer": "write", "stranger": "read", "helper": "admin"}.items():
            self._api("owner", "PUT", f"/collaborators/{user}", {"permission": right})
        token = self._api("owner", "POST", "/actions/runners/registration-token")["token"]
        self._bot, self._tests = (Runner(gitea.http, token, label) for label in ("bot", "tests"))
        self.job_token = None  # that of the latest event's job

    def await_default_branch(self):
        _until(lambda: not self._api("owner", "GET", "")["empty"])

    def open_issue(self, user, title, body):
        number = self._api(user, "POST", "/issues", {"title": title, "body": body})["number"]
        return self._event("opened", lambda event: event["number"] == number)

    def label(self, user, number, name):
        self._api("owner", "POST", "/labels", {"name": name, "color": "#ffffff"})
        self._api(user, "POST", f"/issues/{number}/labels", {"labels": [name]})
        return self._event("label_updated")

    def assign(self, user, number, login):
        self._api(user, "PATCH", f"/issues/{number}", {"assignees": [login]})
        return self._event("assigned")

    def open_pull(self, user, branch, title="A change", body="", base="main"):
        head = f"stranger:{branch}" if user == "stranger" else branch
        fields = {"head": head, "base": base, "title": title, "body": body}
        number = self._api(user, "POST", "/pulls", fields)["number"]
        if user == "stranger":
            return None  # a fork's workflows wait until somebody approves them
        return self._event("opened", lambda event: event["number"] == number)

    def fork_url(self):
        self._api("stranger", "POST", "/forks", {})
        return self._git_url("stranger", "stranger")

    def pushed(self, _number, commit):
        return self._event("synchronized", lambda event: _head_of(event) == commit)

    def comment(self, user, number, body):
        id_ = self._api(user, "POST", f"/issues/{number}/comments", {"body": body})["id"]
        return self._event("created", lambda event: event["comment"]["id"] == id_)

    def comment_on_line(self, user, number, path, line, body):
        comments = [{"path": path, "new_position": line, "body": body}]
        review = {"event": "COMMENT", "comments": comments}
        self._api(user, "POST", f"/pulls/{number}/reviews", review)
        return self._event("reviewed", lambda event: event["sender"]["login"] == user)

    def fail_check(self, _number, commit, log, user=None):
        task = self._tests.take(lambda event: _head_of(event) == commit)["id"]
        now = "2027-01-01T00:00:00Z"
        rows = [{"time": now, "content": line} for line in log.splitlines()]
        self._tests.call("UpdateLog", taskId=task, index=0, rows=rows, noMore=True)
        self._tests.call("UpdateTask", state={"id": task, "result": "RESULT_FAILURE"})
        return self._event("completed", lambda event: event["workflow_run"]["head_sha"] == commit)

    def comments(self, number):
        return self._api("owner", "GET", f"/issues/{number}/comments")

    def line_comments(self, number):
        paths = (f"/pulls/{number}/reviews/{each['id']}/comments" for each in self.reviews(number))
        comments = [comment for path in paths for comment in self._api("owner", "GET", path)]
        return [each | {"line": each["position"]} for each in comments]

    def reviews(self, number):
        return self._all(f"/pulls/{number}/reviews")

    def pulls(self):
        return sorted(self._all("/pulls"), key=lambda pull: pull["number"])

    def _all(self, path):
        pages = (self._api("owner", "GET", f"{path}?page={page}") for page in itertools.count(1))
        return [item for page in itertools.takewhile(bool, pages) for item in page]

    def _api(self, user, method, path, body=None):
        return self._gitea.api(user, method, f"/repos/owner/{self._name}{path}", body)

    def _git_url(self, user, owner):
        return f"{self._url.replace('//', f'//{user}:{PASSWORD}@')}/{owner}/{self._name}.git"

    def _event(self, action, is_wanted=bool):
        task = self._bot.take(lambda event: event["action"] == action and is_wanted(event))
        self.job_token = task["secrets"]["GITHUB_TOKEN"]
        return task["context"]["event"]


def _head_of(event):
    return event["pull_request"]["head"]["sha"]
