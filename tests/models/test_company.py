"""Keys from commands, and clouds, whose requests are judged by those of the official SDKs.

Every address here is on loopback, and the libraries' searches for a metadata service are off.
"""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fuzz.servers import aws_events, aws_frame
from support.daemon import of_kind
from support.model_server import Call, HttpError, Raw, Reply
from support.model_streams import STREAMS

CLOSED = {
    "LURUS_API_KEY": None,
    "LURUS_BASE_URL": None,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "GCE_METADATA_IP": "127.0.0.1:1",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    "HTTPS_PROXY": "http://127.0.0.1:1",
    "HTTP_PROXY": "http://127.0.0.1:1",
    "NO_PROXY": "127.0.0.1",
}
AWS = ("AKIDEXAMPLE", "aws-secret-of-this-test", "aws-session-of-this-test")
HELLO = [{"role": "user", "content": "go"}]
GLOB = Call("Glob", {"pattern": "*"})


@pytest.fixture
def root(model, scratch, monkeypatch):
    """The server's address, with this process as closed as the daemon, for the SDKs."""
    for name in [name for name in os.environ if not name.startswith("PYTEST")]:
        monkeypatch.delenv(name)
    for name, value in scratch.environment(CLOSED).items():
        monkeypatch.setenv(name, value)
    model.judge = False
    return model.base_url.removesuffix("/v1")


def open_daemon(scratch, name, env=None, **provider):
    scratch.settings(providers={name.partition("/")[0]: provider})
    return scratch.daemon("--model", name, env=CLOSED | (env or {}))


def same_as_the_sdk(model, *headers):
    """The last request is the SDK's, and the one before is ours."""
    ours, theirs = model.requests[-2:]
    assert ours.path == theirs.path
    for field in ("model", "stream"):
        assert ours.body.get(field) == theirs.body.get(field)
    # The SDK asks for a later version of the API than the one that lurus speaks.
    assert ("anthropic_version" in ours.body) == ("anthropic_version" in theirs.body)
    for name in headers:
        assert ours.headers.get(name) == theirs.headers.get(name)


def ask_claude(client, name):
    return list(client.messages.create(model=name, max_tokens=9, messages=HELLO, stream=True))


def counting_command(scratch):
    count = scratch.folder / "count"
    return f"echo >> {count}; echo key-from-command-$(grep -c '' {count})"


def test_a_commands_key_is_kept_renewed_and_masked(scratch, model, root):
    scratch.write("a.txt", "key-from-command-2 and blue-team-secret")
    headers = {"X-Team": "id ${TEAM}", "X-Zone": "${ZONE:-eu}"}
    own = {"baseUrl": model.base_url, "apiKeyCommand": counting_command(scratch)}
    daemon = open_daemon(scratch, "own/m", {"TEAM": "blue-team-secret"}, headers=headers, **own)
    model.play(GLOB, HttpError(401), Call("Read", {"file_path": "a.txt"}))
    assert daemon.prompt("go")[-1]["status"] == "success"
    assert [r.headers["authorization"][-1] for r in model.requests] == ["1", "1", "2", "2"]
    last = model.requests[-1]
    assert (last.headers["x-team"], last.headers["x-zone"]) == ("id blue-team-secret", "eu")
    assert b"key-from-command" not in last.raw and b"blue-team" not in last.raw
    model.script = lambda request: HttpError(401, request.headers["authorization"])
    message = daemon.prompt("go")[-1]["error"]["message"]
    assert "Check apiKeyCommand" in message and "key-from-command" not in message


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ({"apiKeyCommand": "echo the vault is sealed >&2; exit 3"}, "the vault is sealed"),
        ({"apiKeyCommand": "echo two words"}, "is no API key"),
        ({"needsKey": False, "headers": {"a": "${UNSET}"}}, "UNSET is not set"),
        ({"needsKey": False, "headers": {"a": "${LURUS_API_KEY}"}}, "serves only"),
        ({"cloud": "bedrock", "region": "us-east-1"}, "aws sso login"),
        ({"cloud": "vertex"}, "gcloud auth"),
        ({"cloud": "vertex", "apiKeyCommand": "echo k"}, "has no project"),
        (
            {"cloud": "vertex", "apiKeyCommand": "echo k", "project": "p", "region": "a/"},
            "no region",
        ),
    ],
)
def test_a_faulty_set_up_is_explained(scratch, model, root, provider, words):
    scratch.settings(providers={"own": {"baseUrl": root, **provider}})
    finished = scratch.run("chat", "--trust", "--model", "own/m", "-p", "go", env=CLOSED)
    assert finished.returncode and words in finished.stderr and not model.requests


def test_a_project_cannot_name_a_command(scratch):
    ran = scratch.folder / "ran"
    own = {"openai-chat": {"apiKeyCommand": f"touch {ran}"}}
    scratch.write(".lurus/settings.json", {"providers": own})
    scratch.run("chat", "--trust", "-p", "go", env={"LURUS_API_KEY": None})
    assert not ran.exists()


def test_a_gateway_with_a_clouds_name_is_used_as_it_is(scratch, model, root):
    daemon = open_daemon(scratch, "bedrock/m", baseUrl=model.base_url, needsKey=False)
    assert daemon.prompt("go")[-1]["status"] == "success"
    assert model.requests[0].path == "/v1/chat/completions"


def aws_stream(reply):
    def answer(request):
        events = [e for e in STREAMS["anthropic"](reply, request) if isinstance(e, dict)]
        data = aws_events(events)
        return Raw(data[start : start + 97] for start in range(0, len(data), 97))

    return answer


def is_signed(request, root):
    """Checks the signature as AWS does, from what arrived."""
    claim = request.headers["authorization"]
    names = claim.partition("SignedHeaders=")[2].partition(",")[0].split(";")
    again = AWSRequest("POST", root + request.path, {n: request.headers[n] for n in names})
    again.data, again.context["timestamp"] = request.raw, request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS), "bedrock", "eu-west-1")
    text = signer.string_to_sign(again, signer.canonical_request(again))
    return claim.endswith(f"Signature={signer.signature(text, again)}")


@pytest.mark.parametrize(
    "name",
    ["eu.anthropic.claude-haiku-4-5-20251001-v1:0", "arn:aws:bedrock:eu-west-1:1:profile/a"],
)
def test_bedrock(scratch, model, root, name):
    keys = "aws_access_key_id={}\naws_secret_access_key={}\naws_session_token={}".format(*AWS)
    config = scratch.write(scratch.folder / "aws", f"[profile work]\nregion=eu-west-1\n{keys}")
    env = {"AWS_CONFIG_FILE": str(config)}
    daemon = open_daemon(scratch, f"bedrock/{name}", env, baseUrl=root, profile="work")
    busy = aws_frame({"message": "Wait"}, message="exception", exception="throttlingException")
    model.play(Raw([busy]), aws_stream(Reply(calls=[Call(GLOB.name, GLOB.input, "a")])))
    model.script = aws_stream(Reply("Hi"))
    events = daemon.prompt("go")
    assert (events[-1]["text"], events[-1]["turns"]) == ("Hi", 3)
    assert of_kind(events, "system/retry")[0]["error"]["code"] == "rate_limited"
    keys = dict(zip(("aws_access_key", "aws_secret_key", "aws_session_token"), AWS, strict=True))
    assert ask_claude(
        anthropic.AnthropicBedrock(base_url=root, aws_region="eu-west-1", **keys), name
    )
    same_as_the_sdk(model, "x-amz-security-token", "x-api-key")
    assert all(is_signed(request, root) for request in model.requests)


@pytest.fixture
def google(scratch):
    """A service account whose tokens come from loopback, and last for a minute."""
    issued = []

    class Tokens(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            issued.append(f"google-token-{len(issued)}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": issued[-1], "expires_in": 60}).encode())

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with HTTPServer(("127.0.0.1", 0), Tokens) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        account = {"type": "service_account", "project_id": "p1", "client_email": "a@b.test"}
        account["token_uri"] = f"http://127.0.0.1:{server.server_port}/token"
        path = scratch.write(scratch.folder / "account", account | {"private_key": key.decode()})
        yield {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}


def test_vertex(scratch, model, root, google):
    name = "claude-sonnet-4-5@20250929"
    daemon = open_daemon(scratch, f"vertex/{name}", google, baseUrl=root, region="us-east5")
    model.play(GLOB)
    done = daemon.prompt("go")[-1]
    assert done["status"] == "success" and done["costUsd"] > 0
    first, second = (r.headers["authorization"].removeprefix("Bearer ") for r in model.requests)
    assert first != second and second.startswith("google-token-")
    place = {"base_url": f"{root}/v1", "region": "us-east5", "project_id": "p1"}
    ask_claude(anthropic.AnthropicVertex(access_token=second, **place), name)
    same_as_the_sdk(model, "authorization", "x-api-key")


def test_gemini_on_vertex(scratch, model, root):
    own = {"baseUrl": root, "project": "p", "apiKeyCommand": "echo a-token"}
    assert open_daemon(scratch, "vertex/gemini-3.8-flash", **own).prompt("go")[-1]["text"] == "ok"
    (request,) = model.requests
    assert request.path == "/v1/projects/p/locations/global/endpoints/openapi/chat/completions"
    assert request.body["model"] == "google/gemini-3.8-flash"


@pytest.mark.parametrize("name", ["gpt-6.2-sol", "claude-sonnet-5-6"])
@pytest.mark.parametrize("login", ["api_key", "azure_ad_token_provider"])
def test_azure(scratch, model, root, name, login):
    token = json.dumps({"accessToken": "azure-secret", "expires_on": 4_000_000_000})
    tools = scratch.folder / "tools"
    scratch.write(tools / "az", f"#!/bin/sh\necho '{token}'\n").chmod(0o755)
    env = {"PATH": f"{tools}:/usr/bin:/bin", "KEY": "azure-secret" if login == "api_key" else None}
    daemon = open_daemon(scratch, f"azure/{name}", env, baseUrl=root, apiKeyEnv="KEY")
    assert daemon.prompt("go")[-1]["error"] is None
    given = {login: "azure-secret" if login == "api_key" else lambda: "azure-secret"}
    if "claude" in name:
        ask_claude(anthropic.AnthropicFoundry(base_url=f"{root}/anthropic", **given), name)
    else:
        client = openai.AzureOpenAI(base_url=f"{root}/openai/v1", api_version="v1", **given)
        list(client.responses.create(model=name, input=HELLO, stream=True))
        model.requests[-1].path = model.requests[-1].path.removesuffix("?api-version=v1")
    same_as_the_sdk(model, "authorization", "api-key", "x-api-key")


def test_a_login_without_a_key_keeps_the_clouds_credentials(scratch, root):
    daemon = scratch.daemon("--no-session", env=CLOSED)
    daemon.request("login", provider="azure", baseUrl=root, model="gpt-6.2-sol")
    sources = {p["name"]: p["keySource"] for p in daemon.request("status")["providers"]}
    assert (sources["azure"], sources["vertex"]) == ("cloud", None)
