"""A tool round, an overflow and a resume on real Ollama and through a real LiteLLM proxy.

`scripts/test_servers.sh` installs both and runs these tests.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from lurus_server.models.local.server import LocalServer
from support import daemon as support_daemon
from support.daemon import of_kind
from support.model_documents import answering
from support.model_server import Call, HttpError, Reply

pytestmark = [pytest.mark.xdist_group("real"), pytest.mark.timeout(600)]

CACHE = Path.home() / ".cache" / "lurus-tests"
# Nothing but loopback can be reached.
CLOSED = {"HTTPS_PROXY": "http://127.0.0.1:1", "HTTP_PROXY": "http://127.0.0.1:1"}
CLOSED |= {"NO_PROXY": "127.0.0.1", "PATH": "/usr/bin:/bin"}
# The small model calls a tool only after an example, and answers only when told to.
TEMPLATE = """<|im_start|>system
You have these tools: {{ range .Tools }}{{ .Function.Name }} {{ end }}<|im_end|>
<|im_start|>user
Read sample.ini and tell me the size.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "Read", "arguments": {"file_path": "sample.ini"}}</tool_call><|im_end|>
<|im_start|>user
The tool returned: size = 14. Now answer in plain words.<|im_end|>
<|im_start|>assistant
The size is 14.<|im_end|>
{{ range .Messages }}{{ if eq .Role "tool" }}<|im_start|>user
The tool returned: {{ .Content }} Now answer in plain words.<|im_end|>
{{ else if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>\
{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


def program(variable):
    return os.environ.get(variable) or pytest.skip("scripts/test_servers.sh runs this test")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(argv, env, port, log):
    with open(log, "wb") as output:
        process = subprocess.Popen(argv, env=env, stdout=output, stderr=output, cwd=log.parent)
    try:
        while True:
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield
    finally:
        process.terminate()
        process.wait()


def called(events):
    return [event["input"] for event in of_kind(events, "tool_input")]


@pytest.fixture
async def weights(nursery):
    program("LURUS_TEST_OLLAMA")
    pattern = "models/SmolLM2-360M*/*/model.gguf"
    if not any(CACHE.glob(pattern)):
        await LocalServer("small", CACHE, nursery).endpoint(lambda *report: None)
    return next(CACHE.glob(pattern))


async def test_ollama(scratch, weights, monkeypatch):
    monkeypatch.setattr(support_daemon, "WAIT_SECONDS", 300)
    ollama, port = program("LURUS_TEST_OLLAMA"), free_port()
    env = CLOSED | {"HOME": str(scratch.folder), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= {"OLLAMA_NO_CLOUD": "1"}
    recipe = f'FROM {weights}\nPARAMETER num_thread 1\nTEMPLATE """{TEMPLATE}"""'
    recipe = scratch.write(scratch.folder / "Modelfile", recipe)
    scratch.write("notes.txt", "The launch code is 7294.\n")

    def open_daemon(*flags, **settings):
        own = {"extraBody": {"temperature": 0}, "maxOutputTokens": 60, **settings}
        scratch.settings(providers={"ollama": own})
        flags += ("--model", "ollama/small", "--tools", "Read", "--system-prompt", "Be brief.")
        return scratch.daemon(*flags, env={"LURUS_BASE_URL": f"http://127.0.0.1:{port}/v1"})

    with serving([ollama, "serve"], env, port, scratch.folder / "ollama.log"):
        create = [ollama, "create", "small", "-f", recipe]
        subprocess.run(create, env=env, check=True, capture_output=True)
        daemon = open_daemon()
        [listed] = daemon.request("models")["details"]
        assert (listed["contextWindow"], listed["vision"], listed["efforts"]) == (8192, False, [])
        events = daemon.prompt("Read notes.txt and tell me the launch code.", maxTurns=3)
        assert called(events) == [{"file_path": "notes.txt"}] and "7294" in events[-1]["text"]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/api/ps") as loaded:
            assert json.load(loaded)["models"][0]["context_length"] == 8192  # not Ollama's 4,096
        before = of_kind(events, "system/turn_complete")[-1]["usage"]["inputTokens"]
        daemon.finish()

        daemon = open_daemon("--continue")
        events = daemon.prompt("Say it again in plain words.", maxTurns=3)
        assert of_kind(events, "system/turn_complete")[0]["usage"]["inputTokens"] > before
        daemon.finish()

        # Each digit is a token, so lurus's estimate says that this fits. It does not.
        done = open_daemon(contextWindow=2048).prompt("1234567890" * 250)[-1]
        assert done["error"]["code"] == "context_overflow"


@pytest.fixture
def gemini():
    """A server in Gemini's own format, which signs a call. Yields its address and its requests."""
    call = {"functionCall": {"name": "Glob", "args": {"pattern": "*"}}}
    parts, requests = [call | {"thoughtSignature": "c2lnbmVk"}, {"text": "Done."}], []

    def answer(path, body):
        requests.append(body)
        candidate = {"content": {"role": "model", "parts": [parts.pop(0)]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [candidate]})}\r\n\r\n"

    with answering(answer) as url:
        yield url, requests


@pytest.fixture
def proxy(scratch, model, gemini):
    """LiteLLM, in front of the scripted model in Anthropic's format, and of `gemini`."""
    litellm, port = program("LURUS_TEST_LITELLM"), free_port()
    upstreams = {
        "anthropic/claude-sonnet-4-5": model.base_url.removesuffix("/v1"),
        "gemini/gemini-3-flash-preview": gemini[0],
    }
    config = {"model_list": []}
    for name, url in upstreams.items():
        upstream = {"model": name, "api_key": "upstream-key", "api_base": url}
        config["model_list"].append({"model_name": name.split("/")[1], "litellm_params": upstream})
    config["general_settings"] = {"master_key": "sk-proxy-key-of-this-test-0123456789"}
    path = scratch.write(scratch.folder / "litellm.yaml", config)
    env = CLOSED | {"HOME": str(scratch.folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env |= {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "AWS_EC2_METADATA_DISABLED": "true"}
    argv = [litellm, "--config", path, "--host", "127.0.0.1", "--port", str(port)]
    with serving(argv, env, port, scratch.folder / "litellm.log"):
        yield {
            "LURUS_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "LURUS_API_KEY": config["general_settings"]["master_key"],
        }


def test_claude_through_litellm(scratch, model, proxy):
    flags = ("--model", "openai-chat/claude-sonnet-4-5", "--effort", "low")
    call = Call("Glob", {"pattern": "*"})
    model.play(Reply(calls=[call], thinking="Hm."), Reply("word " * 4000, cached=4))
    daemon = scratch.daemon(*flags, env=proxy)
    done = daemon.prompt("go")[-1]
    assert (done["error"], done["usage"]["cacheReadTokens"]) == (None, 4)
    # The scripted model has checked the signature against all that came before it.
    body = model.requests[1].body
    assert [block["type"] for block in body["messages"][1]["content"]] == ["thinking", "tool_use"]
    assert "cache_control" in body["system"][-1]
    assert ["cache_control" in json.dumps(m) for m in body["messages"]] == [True, False, True]
    daemon.finish()

    daemon = scratch.daemon(*flags, "--continue", env=proxy)
    assert daemon.prompt("more")[-1]["error"] is None
    assert [part.text for part in model.requests[2].parts if part.kind == "thinking"] == ["Hm."]

    model.play(HttpError(400, "prompt is too long: 250000 tokens > 200000 maximum"), "NOTES", "Ok.")
    events = daemon.prompt("and more")
    assert (len(of_kind(events, "system/compacted")), events[-1]["text"]) == (1, "Ok.")


def test_gemini_through_litellm(scratch, gemini, proxy):
    daemon = scratch.daemon("--model", "openai-chat/gemini-3-flash-preview", env=proxy)
    assert daemon.prompt("go")[-1]["text"] == "Done."
    [sent_back] = gemini[1][1]["contents"][1]["parts"]
    assert sent_back["thoughtSignature"] == "c2lnbmVk"
