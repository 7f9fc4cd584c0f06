"""One repository on a forge. Gitea and Forgejo follow GitHub's API, except where `Gitea` says."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import quote

from lurus.bot.api import Api, ForgeError

Json = dict[str, Any]


class GitHub:
    """A repository on GitHub. Comments, reviews and pull requests are as its API gives them."""

    _PAGE_SIZE: ClassVar = {"per_page": 100}

    def __init__(self, api_url: str, token: str, name: str) -> None:
        self._api = Api(api_url, token, self._PAGE_SIZE)
        self._repo = f"/repos/{quote(name)}"

    def may_write(self, user: Json) -> bool:
        path = f"{self._repo}/collaborators/{quote(user['login'], safe='')}/permission"
        return self._api.request("GET", path)["permission"] in ("write", "admin", "owner")

    def is_us(self, user: Json | None) -> bool:
        """Tell whether a user is the token's. An app's token has no name, so any bot may be."""
        if not user:  # a deleted account
            return False
        return is_bot(user) if self._login is None else bool(user["login"] == self._login)

    @cached_property
    def _login(self) -> str | None:
        try:
            return str(self._api.request("GET", "/user")["login"])
        except ForgeError as error:
            if error.status != 403:  # GitHub's answer to the token of a workflow or an app
                raise
            return None

    def pull(self, number: int) -> Json:
        return dict(self._api.request("GET", f"{self._repo}/pulls/{number}"))

    def open_pull_from(self, branch: str) -> Json | None:
        """Return the open pull request whose head is one of this repository's branches."""
        pulls = self._api.pages(f"{self._repo}/pulls", state="open")
        return next((p for p in pulls if p["head"]["ref"] == branch and not is_fork(p)), None)

    def create_pull(self, branch: str, base: str, title: str, body: str) -> Json:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return dict(self._api.request("POST", f"{self._repo}/pulls", fields))

    def pull_number_of(self, run: Json) -> int | None:
        """Return the number of the pull request that a workflow run has checked."""
        pulls, home = run["pull_requests"], run["repository"]["id"]
        return next((pull["number"] for pull in pulls if pull["base"]["repo"]["id"] == home), None)

    def latest_messages(self, commit: str, count: int) -> list[str]:
        commits = self._api.pages(f"{self._repo}/commits", sha=commit)
        return [each["commit"]["message"] for each in itertools.islice(commits, count)]

    def failed_jobs(self, run: int) -> Iterator[Json]:
        jobs = self._api.pages(f"{self._repo}/actions/runs/{run}/jobs", "jobs")
        return (job for job in jobs if job.get("conclusion") in ("failure", "timed_out"))

    def log_of(self, job: Json) -> str:
        return self._api.send("GET", f"{self._repo}/actions/jobs/{job['id']}/logs", None).text

    def comments(self, number: int) -> list[Json]:
        return list(self._api.pages(f"{self._repo}/issues/{number}/comments"))

    def reviews(self, number: int) -> list[Json]:
        """Return the reviews that were submitted. The token's owner is also shown their drafts."""
        reviews = self._api.pages(f"{self._repo}/pulls/{number}/reviews")
        return [each for each in reviews if each["state"] not in ("PENDING", "REQUEST_REVIEW")]

    def line_comments(self, number: int) -> list[Json]:
        return list(self._api.pages(f"{self._repo}/pulls/{number}/comments"))

    def comments_of_review(self, number: int, review: int) -> list[Json]:
        return list(self._api.pages(f"{self._repo}/pulls/{number}/reviews/{review}/comments"))

    def add_comment(self, number: int, thread: int | None, body: str) -> Json:
        """Comment on an issue or a pull request, or in the thread that a line comment began."""
        path = (
            f"pulls/{number}/comments/{thread}/replies" if thread else f"issues/{number}/comments"
        )
        return dict(self._api.request("POST", f"{self._repo}/{path}", {"body": body}))

    def edit_comment(self, comment: Json, body: str) -> Json:
        path = f"{self._repo}/{'pulls' if 'path' in comment else 'issues'}/comments/{comment['id']}"
        return dict(self._api.request("PATCH", path, {"body": body}))

    def add_review(self, number: int, commit: str, body: str, comments: list[Json]) -> Json:
        """Post a review that neither approves nor blocks. `comments` are in GitHub's form."""
        review = {"event": "COMMENT", "commit_id": commit, "body": body, "comments": comments}
        return dict(self._api.request("POST", f"{self._repo}/pulls/{number}/reviews", review))


class Gitea(GitHub):
    """A repository on Gitea or Forgejo."""

    _PAGE_SIZE: ClassVar = {"limit": 50}

    def may_write(self, user: Json) -> bool:
        try:
            return super().may_write(user)
        except ForgeError as error:
            if error.status != 403:
                raise
            raise ForgeError(
                "Gitea tells only a repository's administrators who may write to it. Use the "
                "token of an account that is one, and not the workflow's own."
            ) from None

    def pull_number_of(self, run: Json) -> int | None:
        if found := re.search(r"@refs/pull/(\d+)/head$", run.get("path", "")):
            return int(found[1])
        pull = self.open_pull_from(run.get("head_branch", ""))
        return pull["number"] if pull else None

    def line_comments(self, number: int) -> list[Json]:
        reviews = [each["id"] for each in self.reviews(number) if each["comments_count"]]
        return [comment for each in reviews for comment in self.comments_of_review(number, each)]

    def comments_of_review(self, number: int, review: int) -> list[Json]:
        comments = super().comments_of_review(number, review)
        return [each | {"line": each["position"] or each["original_position"]} for each in comments]

    def add_review(self, number: int, commit: str, body: str, comments: list[Json]) -> Json:
        placed = []
        for comment in comments:
            # A comment has one line here, so a suggestion for several is shown under the first.
            side = "old_position" if comment["side"] == "LEFT" else "new_position"
            line = comment.get("start_line", comment["line"])
            placed.append({"path": comment["path"], "body": comment["body"], side: line})
        return super().add_review(number, commit, body, placed)


def forge_at(api_url: str, token: str, name: str) -> GitHub:
    kind = Gitea if api_url.rstrip("/").endswith("/api/v1") else GitHub
    return kind(api_url, token, name)


def is_bot(user: Json) -> bool:
    """Tell whether an account is a program's. Gitea gives those of its own a negative id."""
    return bool(user.get("type") == "Bot" or user["login"].endswith("[bot]") or user["id"] < 0)


def is_fork(pull: Json) -> bool:
    """Tell whether a pull request's code lies elsewhere. A fork that was deleted has no `repo`."""
    return bool((pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"])
