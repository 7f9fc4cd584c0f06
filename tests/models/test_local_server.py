"""The embedded model's server: llama.cpp serving a toy from a hub on loopback."""

import hashlib
import json
import os
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest
import trio
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from lurus_server.models.abilities import abilities_of
from lurus_server.models.base import ModelError
from lurus_server.models.local import convert
from lurus_server.models.local.hub import reporting_bar
from lurus_server.models.local.server import LocalServer
from models.test_local import CONFIG, kept_files, quiet, saved, toy_files
from support.model_client import Talk, open_catalog, options


def children(cache):
    return [child for child in psutil.Process().children() if str(cache) in command_of(child)]


def command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def post(url, key, **body):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def generated_tokens(url, key):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "ignore_eos": True}
    reply = post(f"{url}/chat/completions", key, **body, grammar="root ::= [a-z]+")
    return reply["usage"]["completion_tokens"]


class Hub(BaseHTTPRequestHandler):
    """Has one repository, `acme/toy`. Weights stop half-way while `flowing` is clear."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, commit = self.server, "c" * 40
        name = self.path.partition("/acme/toy/resolve/main/")[2]
        data = hub.files.get(name)
        if self.path.partition("?")[0] == "/api/models/acme/toy":
            siblings = [{"rfilename": file} for file in hub.files]
            data = json.dumps({"id": "acme/toy", "sha": commit, "siblings": siblings}).encode()
        if data is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            hub.downloads += [name] if name else []
            self.wfile.write(data[: len(data) // 2])
            if name.endswith(".safetensors"):
                hub.flowing.wait()
            self.wfile.write(data[len(data) // 2 :])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, hub.downloads, hub.flowing = toy_files(), [], threading.Event()
        hub.handle_error = lambda *_: None  # some tests kill the client
        hub.flowing.set()
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        yield hub
        hub.flowing.set()
        hub.shutdown()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def toy_gguf(tmp_path):
    path = tmp_path / "toy.gguf"
    convert.convert(saved(tmp_path / "toy", toy_files()), "toy", path, quiet)
    return path


class Heard(list):
    """Takes progress reports, and lets a test wait for one."""

    def __init__(self, label=""):
        self.label, self.came = label, trio.Event()

    def __call__(self, *report):
        self.append(report)
        if report[0].startswith(self.label):
            self.came.set()


def test_a_download_through_xet_reports_the_bytes_of_the_file():
    """The public hub serves large files that way, and ours on loopback cannot."""
    heard = Heard()
    bar = reporting_bar("Downloading", heard)
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=100, log_level=0, tqdm_class=bar
    ) as reporter:
        for done in (40, 100):
            report = SimpleNamespace(
                total_bytes=100,
                total_bytes_completed=done,
                total_bytes_completion_rate=1.0,
                total_transfer_bytes_completed=done // 2,
                total_transfer_bytes_completion_rate=1.0,
            )
            reporter.update_progress(report)
    assert heard == [("Downloading", done, 100) for done in (0, 40, 100)]


async def test_a_repository_is_fetched_once_and_served_under_a_key(hub, cache, nursery):
    local, heard = LocalServer("acme/toy", cache, nursery), Heard()
    url, key = await local.endpoint(heard)
    assert url.startswith("http://127.0.0.1:")
    assert generated_tokens(url, key) == 2
    with pytest.raises(urllib.error.HTTPError, match="401"):
        generated_tokens(url, "another key")
    (child,) = children(cache)
    assert key not in f"{child.cmdline()} {child.environ()}"
    size = len(hub.files["model.safetensors"])
    assert ("Downloading acme/toy/model.safetensors", size, size) in heard
    assert heard[-1] == ("Converting acme/toy", heard[-1][2], heard[-1][2])
    assert local.context_window == CONFIG["max_position_embeddings"]
    assert kept_files(cache) == ["v1/model.gguf"]

    hub.files = {}
    child.kill()
    while children(cache) or child.is_running():
        await trio.sleep(0.01)
    again = await local.endpoint(quiet)
    assert again[1] != key
    assert generated_tokens(*again) == 2


async def test_the_small_model_answers_within_the_window_that_it_was_trained_for(
    scratch, monkeypatch, nursery, toy_gguf
):
    name = f"local/{toy_gguf.rename(toy_gguf.with_name('smollm2.gguf'))}"
    model = open_catalog(scratch, monkeypatch, name, nursery=nursery).open(name)
    assert (model.name, model.abilities) == (name, abilities_of("local/small", small=True))
    assert model.context_window(options()) == 6144
    reply = await Talk(model, tools=()).turn()
    assert reply.usage["inputTokens"] > 0
    assert model.context_window(options()) == 1536  # three quarters of the toy's


async def test_a_gguf_is_taken_from_a_repository(hub, cache, nursery, toy_gguf):
    hub.files = {"toy-Q4_K_M.gguf": b"another", "big/toy-Q8_0.gguf": toy_gguf.read_bytes()}
    url, key = await LocalServer("acme/toy:q8_0", cache, nursery).endpoint(quiet)
    assert generated_tokens(url, key) == 2
    assert (hub.downloads, kept_files(cache)) == (["big/toy-Q8_0.gguf"], ["v1/toy-Q8_0.gguf"])


async def test_callers_share_a_start_and_daemons_share_a_download(hub, cache, nursery):
    hub.flowing.clear()
    first, second = (LocalServer("acme/toy", cache, nursery) for _ in range(2))
    downloading, waiting, endpoints = Heard("Downloading"), Heard("Waiting"), []

    async def ask(local, progress):
        endpoints.append(await local.endpoint(progress))

    async with trio.open_nursery() as impatient:
        impatient.start_soon(ask, first, downloading)
        await downloading.came.wait()
        impatient.cancel_scope.cancel()
    async with trio.open_nursery() as callers:
        for local, progress in [(first, quiet), (first, quiet), (second, waiting)]:
            callers.start_soon(ask, local, progress)
        await waiting.came.wait()
        hub.flowing.set()
    assert [generated_tokens(*endpoint) for endpoint in endpoints] == [2, 2, 2]
    assert len(set(endpoints)) == len(children(cache)) == 2
    assert hub.downloads.count("model.safetensors") == 1


async def test_a_killed_download_spoils_nothing(hub, cache):
    def kill(*report):
        for child in children(cache):
            child.kill()

    hub.flowing.clear()
    async with trio.open_nursery() as nursery:
        local = LocalServer("acme/toy", cache, nursery)
        with pytest.raises(ModelError, match="killed by signal 9"):
            await local.endpoint(kill)
        hub.flowing.set()
        assert generated_tokens(*await local.endpoint(quiet)) == 2
        nursery.cancel_scope.cancel()
    assert (kept_files(cache), children(cache)) == (["v1/model.gguf"], [])


@pytest.mark.parametrize(
    ("name", "message"),
    [("acme/typo", "answered 404 for acme/typo"), ("acme/toy", "its architecture is gpt2")],
)
async def test_a_useless_repository_costs_no_weights(hub, cache, nursery, name, message):
    hub.files = toy_files(model_type="gpt2")
    with pytest.raises(ModelError, match=message) as caught:
        await LocalServer(name, cache, nursery).endpoint(quiet)
    assert caught.value.code == "local_model_failed"
    assert "model.safetensors" not in hub.downloads


async def test_an_unreachable_hub_is_explained(hub, cache, nursery):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=r"Cannot download acme/toy: .* Check the network"):
        await LocalServer("acme/toy", cache, nursery).endpoint(quiet)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (slice(4, None), "is no GGUF file"),
        (slice(200), "cut short"),
        (slice(-999), r"(?s)file is whole.*corrupted or incomplete"),
    ],
)
async def test_a_damaged_file_is_explained(cache, nursery, toy_gguf, part, message):
    toy_gguf.write_bytes(toy_gguf.read_bytes()[part])
    with pytest.raises(ModelError, match=message):
        await LocalServer(str(toy_gguf), cache, nursery).endpoint(quiet)
