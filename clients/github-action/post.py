"""Posts what earlier reviews have not said, and then fails the step if the review failed."""

from __future__ import annotations

import itertools
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from repeats import marked_in, marker_of, unsaid
from workflow import annotate, fail, fitting, listed, pull_request, set_output

_PAGE = 100
_MAX_BODY_BYTES = 65_000


class Refused(Exception):
    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


def main() -> None:
    if os.environ["INPUT_GITHUB_TOKEN"]:
        try:
            _post(json.loads(Path(os.environ["REVIEW_FILE"]).read_bytes()))
        except Refused as error:
            remedy = " Give the job `pull-requests: write`." * (error.status in (403, 404))
            problem = f"The review is only in the step summary, since {error}.{remedy}"
            fail(f"{problem} {os.environ['FAILURE']}".strip())
    if failure := os.environ["FAILURE"]:
        fail(failure)


def _post(review: dict[str, Any]) -> None:
    path = f"/repos/{os.environ['GITHUB_REPOSITORY']}/pulls/{pull_request()['number']}"
    posted = marked_in(_ours([*_all(f"{path}/comments"), *_all(f"{path}/reviews")]))
    comments = unsaid(review["comments"], posted)
    if not comments and marker_of(review["body"]) in posted:
        print("Earlier reviews have said all of this, so nothing is posted.")
        return
    blocks = [review["body"]]
    if repeated := len(review["comments"]) - len(comments):
        blocks.append(f"Findings that earlier comments have told: {repeated}.")
    try:
        body = {"body": "\n\n".join(blocks), "comments": comments}
        answer = _request(f"{path}/reviews", review | body)
    except Refused as error:
        # GitHub refuses a whole review for one line that its own diff lacks.
        if error.status != 422 or not comments:
            raise
        annotate("warning", f"The findings are listed in the review's body, since {error}.")
        room = _MAX_BODY_BYTES - len(body["body"])
        blocks += fitting(list(map(listed, comments)), room)
        answer = _request(f"{path}/reviews", {"event": "COMMENT", "body": "\n\n".join(blocks)})
    set_output("review-url", answer["html_url"])


def _ours(earlier: list[dict[str, Any]]) -> list[str]:
    """Return the bodies that a bot or this token posted. An author's own must hide nothing."""
    marked = [each for each in earlier if each["user"] and "<!-- lurus:" in (each["body"] or "")]
    login = _login() if any(each["user"]["type"] != "Bot" for each in marked) else None
    return [
        each["body"]
        for each in marked
        if each["user"]["type"] == "Bot" or each["user"]["login"] == login
    ]


def _login() -> str | None:
    try:
        return str(_request("/user")["login"])
    except Refused as error:
        if error.status != 403:  # the answer to a workflow's own token, which is no user's
            raise
        return None


def _all(path: str) -> list[dict[str, Any]]:
    items = []
    for number in itertools.count(1):
        items += (page := _request(f"{path}?per_page={_PAGE}&page={number}"))
        if len(page) < _PAGE:
            break
    return items


def _request(path: str, body: object = None) -> Any:
    request = urllib.request.Request(
        os.environ["GITHUB_API_URL"] + path,
        None if body is None else json.dumps(body).encode(),
        {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "lurus",
            "X-GitHub-Api-Version": "2022-11-28",
        },
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['INPUT_GITHUB_TOKEN']}")
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        said = error.read(1000).decode(errors="replace")
        raise Refused(error.code, f"GitHub answered {error.code}: {said}") from None
    except (OSError, ValueError) as error:
        raise Refused(None, f"GitHub could not be reached: {error}") from None


main()
