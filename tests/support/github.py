"""Stand-ins for GitHub: its API on loopback, and a runner for a composite action."""

import functools
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema_rs
import yaml

from support.schema import ROOT

TOKEN = "ghs_standin0123456789abcdefghijklmnopqrst"
ACTION = ROOT / "clients/github-action"
BOT = {"login": "github-actions[bot]", "type": "Bot"}


@functools.cache
def description():
    return json.loads((ROOT / "tests/support/github_api.json").read_bytes())


def check_request(method, url, body=None):
    """Hold a request to the published description, and allow no field that it lacks."""
    api, url = description(), urlsplit(url)
    paths = [p for p in api["paths"] if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", p), url.path)]
    (operation,) = [api["paths"][path][method] for path in paths]
    for name, value in parse_qsl(url.query):
        jsonschema_rs.validate(operation["query"][name], int(value) if value.isdigit() else value)
    if body is not None:
        jsonschema_rs.validate(_closed(operation["body"]), body)


def _closed(schema):
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    return closed | {"additionalProperties": False} if "properties" in schema else closed


class GitHub(HTTPServer):
    """Keeps the reviews of one pull request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reviews, self.comments, self.violations = [], [], []
        self.refusals = []  # the statuses for the next posts
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, method, url, headers, body):
        check_request(method, url, body)
        assert headers["Authorization"] == f"Bearer {TOKEN}"
        url = urlsplit(url)
        if url.path == "/user":
            return 403, {"message": "Resource not accessible by integration"}
        items = getattr(self, url.path.removeprefix("/repos/o/r/pulls/7/"))
        if method == "get":
            size, page = (int(dict(parse_qsl(url.query))[name]) for name in ("per_page", "page"))
            return 200, items[size * (page - 1) : size * page]
        if self.refusals:
            return self.refusals.pop(0), {"message": "Refused"}
        self.reviews.append(body | {"user": BOT})
        self.comments += [each | {"user": BOT} for each in body.get("comments", ())]
        return 200, {"html_url": f"{self.url}/review/{len(self.reviews)}"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            body = json.loads(data) if data else None
            status, answer = self.server.answer(self.command.lower(), self.path, self.headers, body)
        except Exception as error:
            self.server.violations.append(f"{self.command} {self.path}: {error!r}")
            status, answer = 400, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET


def run_action(workspace, env, inputs, program=None):
    """Run the steps as a runner does, and return the exit code, log and outputs.

    With `program`, that lurus is used and the step that installs one is left out.
    """
    action = yaml.safe_load((ACTION / "action.yml").read_text())
    assert inputs.keys() <= action["inputs"].keys()
    values = {"github.token": TOKEN, "steps.install.outputs.program": program}

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: values.get(found[1], ""), text)

    for name, declared in action["inputs"].items():
        values[f"inputs.{name}"] = inputs.get(name, filled(declared.get("default", "")))
    code, log, outputs = 0, "", workspace.parent / "outputs"
    for step in action["runs"]["steps"][bool(program) :]:
        if code or ("if" in step and not values.get(step["if"].removesuffix(" != ''"))):
            continue
        assert "${{" not in step["run"] and step["shell"] == "bash"
        outputs.write_text("")
        own = {name: filled(value) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=workspace,
            env=env | own | {"GITHUB_OUTPUT": str(outputs), "GITHUB_ACTION_PATH": str(ACTION)},
            capture_output=True,
            text=True,
        )
        code, log = done.returncode, log + done.stdout + done.stderr
        for name, _, value in re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", outputs.read_text()):
            values[f"steps.{step['id']}.outputs.{name}"] = value
    assert "Traceback" not in log, log
    return code, log, {name: filled(each["value"]) for name, each in action["outputs"].items()}
