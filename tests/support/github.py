"""A stand-in for GitHub on loopback, with the same methods as `support.gitea.Repository`."""

import functools
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema_rs

from support.schema import ROOT

TOKEN = "ghs_standin0123456789abcdefghijklmnopqrst"
BOT = "github-actions[bot]"
_PAGE = 2  # GitHub's pages are larger, but a client must follow its links whatever their size


@functools.cache
def description():
    return json.loads((ROOT / "tests/support/github_api.json").read_bytes())


def check_request(method, url, body=None):
    """Hold a request to the published description, and allow no field that it lacks."""
    api, url = description(), urlsplit(url)
    paths = [p for p in api["paths"] if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", p), url.path)]
    (operation,) = [api["paths"][path][method] for path in paths if method in api["paths"][path]]
    for name, value in parse_qsl(url.query):
        jsonschema_rs.validate(operation["query"][name], int(value) if "page" in name else value)
    if body is not None:
        jsonschema_rs.validate(_closed(operation["body"]), body)


def _closed(schema):
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    return closed | {"additionalProperties": False} if "properties" in schema else closed


def _user(login):
    return {"login": login, "id": len(login), "type": "Bot" if "[bot]" in login else "User"}


class GitHub(HTTPServer):
    """One repository. What a person does returns the event that it causes."""

    token, bot = TOKEN, BOT

    def __init__(self, scratch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api_url = f"http://127.0.0.1:{self.server_port}"
        self.push_url = str(scratch.folder / "forge.git")
        self._git = functools.partial(scratch.git, f"--git-dir={self.push_url}")
        self._git("init", "-q", "--bare", "-b", "main")
        self._repository = {"id": 1, "full_name": "o/r", "default_branch": "main"}
        self._repository |= {"clone_url": self.push_url, "html_url": f"{self.api_url}/o/r"}
        self._ids, self._subjects, self._posts, self._logs = itertools.count(100), {}, [], {}
        self.violations = []
        self.refusals = []  # each a method, a pattern for the path, a status and headers
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def await_default_branch(self):
        pass

    def open_issue(self, user, title, body):
        issue = {"number": len(self._subjects) + 1, "title": title, "body": body}
        issue["id"] = next(self._ids)
        self._subjects[issue["number"]] = issue | {"state": "open", "labels": [], "assignees": []}
        return self._event(user, "opened", issue=self._subject(issue["number"]))

    def label(self, user, number, name):
        self._subjects[number]["labels"].append({"name": name})
        return self._event(user, "labeled", issue=self._subject(number), label={"name": name})

    def assign(self, user, number, login):
        self._subjects[number]["assignees"].append(_user(login))
        return self._event(user, "assigned", issue=self._subject(number), assignee=_user(login))

    def open_pull(self, user, branch, title="A change", body="", base="main"):
        number = self.open_issue(user, title, body)["issue"]["number"]
        home = self._repository | {"id": 2} if user == "stranger" else self._repository
        self._subjects[number] |= {
            "head": {"ref": branch, "repo": home},
            "base": {"ref": base, "repo": self._repository},
            "html_url": f"{self.api_url}/o/r/pull/{number}",
        }
        return self._event(user, "opened", pull_request=self._subject(number))

    def fork_url(self):
        return self.push_url  # as on GitHub, a fork's commits can be fetched from here

    def pushed(self, number, _commit):
        return self._event("writer", "synchronize", pull_request=self._subject(number))

    def comment(self, user, number, body):
        comment, issue = self._post("comment", user, number, body=body), self._subject(number)
        if issue.pop("head", None):
            issue["pull_request"] = {"html_url": issue["html_url"]}
        return self._event(user, "created", comment=comment, issue=issue)

    def comment_on_line(self, user, number, path, line, body):
        comment = self._post("line", user, number, body=body, path=path, line=line)
        return self._event(user, "created", comment=comment, pull_request=self._subject(number))

    def fail_check(self, number, commit, log, user="writer"):
        self._logs[run := next(self._ids)] = log
        pulls = [{"number": number, "base": {"repo": {"id": 1}}}]
        fields = {"id": run, "conclusion": "failure", "head_sha": commit, "pull_requests": pulls}
        return self._event(user, "completed", workflow_run=fields | {"repository": {"id": 1}})

    def comments(self, number):
        return self._posted("comment", number)

    def line_comments(self, number):
        return self._posted("line", number)

    def reviews(self, number):
        return self._posted("review", number)

    def pulls(self):
        return [self._subject(n) for n, subject in self._subjects.items() if "head" in subject]

    def _event(self, user, action, **fields):
        return {"action": action, "sender": _user(user), "repository": self._repository, **fields}

    def _now(self):
        minutes, seconds = divmod(next(self._ids), 60)
        return f"2027-01-01T00:{minutes:02}:{seconds:02}Z"

    def _subject(self, number):
        subject = json.loads(json.dumps(self._subjects[number])) | {"updated_at": self._now()}
        for end in {"head", "base"} & subject.keys():
            subject[end]["sha"] = self._git("rev-parse", subject[end]["ref"]).strip()
        return subject

    def _post(self, kind, user, number, **fields):
        post, now = {"id": next(self._ids), "user": _user(user), **fields}, self._now()
        post["html_url"] = f"{self.api_url}/o/r/issues/{number}#{kind}-{post['id']}"
        if kind == "review":
            post |= {"submitted_at": now, "state": "COMMENTED"}
        else:
            post |= {"created_at": now, "updated_at": now}
        self._posts.append((kind, int(number), post))
        return dict(post)

    def _posted(self, kind, number):
        return [post for *place, post in self._posts if place == [kind, int(number)]]

    def answer(self, method, url, headers, body):
        """Return the status, headers and body of the answer to a request."""
        if found := re.fullmatch(r"/logs/(\d+)", url):
            assert "Authorization" not in headers  # GitHub keeps logs on another host
            return 200, {}, self._logs[int(found[1])]
        check_request(method, url, body)
        assert headers["Authorization"] == f"Bearer {TOKEN}"
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        for refusal in self.refusals:
            if refusal[0] == method and re.search(refusal[1], path):
                self.refusals.remove(refusal)
                return *refusal[2:], {"message": "Refused"}
        words = path.removeprefix("/repos/o/r").split("/")[1:]
        if words == ["user"]:
            return 403, {}, {"message": "Resource not accessible by integration"}
        if words[-1] == "logs":
            return 302, {"Location": f"http://localhost:{self.server_port}/logs/{words[2]}"}, ""
        found = self._read(words, query) if method == "get" else self._write(words, body)
        if not isinstance(found, list):
            return 200, {}, found
        end = int(query["page"]) * _PAGE
        more = {"Link": f'<{self.api_url}{path}?page=0>; rel="next"'} if found[end:] else {}
        page = found[end - _PAGE : end]
        return 200, more, {"jobs": page} if words[-1] == "jobs" else page

    def _read(self, words, query):
        match words:
            case ["collaborators", login, "permission"]:
                return {"permission": "read" if login == "stranger" else "write"}
            case ["commits"]:
                messages = self._git("log", "-z", "--format=%B", query["sha"]).split("\0")[:-1]
                return [{"commit": {"message": message}} for message in messages]
            case ["actions", "runs", run, "jobs"]:
                passed = [{"id": 0, "name": "lint", "conclusion": "success"}] * 2
                return [*passed, {"id": int(run), "name": "unit", "conclusion": "failure"}]
            case ["pulls"]:
                return self.pulls()
            case ["pulls", number]:
                return self._subject(int(number))
            case [place, number, "comments"]:
                return self._posted("line" if place == "pulls" else "comment", number)
            case ["pulls", number, "reviews"]:
                return self.reviews(number)

    def _write(self, words, body):
        assert len(body["body"]) <= 65_536
        match words:
            case ["pulls"]:
                fields = [body[name] for name in ("head", "title", "body", "base")]
                return self.open_pull(BOT, *fields)["pull_request"]
            case [place, "comments", id_]:
                wanted = "line" if place == "pulls" else "comment", int(id_)
                (post,) = (post for kind, _, post in self._posts if (kind, post["id"]) == wanted)
                post.update(body, updated_at=self._now())
                return post
            case ["issues", number, "comments"]:
                return self._post("comment", BOT, number, **body)
            case ["pulls", number, "comments", first, "replies"]:
                (path,) = (c["path"] for c in self.line_comments(number) if c["id"] == int(first))
                return self._post("line", BOT, number, path=path, in_reply_to_id=int(first), **body)
            case ["pulls", number, "reviews"]:
                for comment in body["comments"]:
                    self._post("line", BOT, number, **comment)
                return self._post("review", BOT, number, **body)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            request = self.command.lower(), self.path, self.headers, json.loads(data or "null")
            status, headers, answer = self.server.answer(*request)
        except Exception as error:
            self.server.violations.append(f"{self.command} {self.path}: {error!r}")
            status, headers, answer = 400, {}, {}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_POST = do_PATCH = do_GET
