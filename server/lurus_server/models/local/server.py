"""The daemon's side of the embedded model: starts the child when needed, and knows its address."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import orjson
import trio

from lurus_protocol.codec import LineSplitter
from lurus_protocol.launching import python_module
from lurus_server.core.conversation import Epoch, Json
from lurus_server.models.abilities import abilities_of
from lurus_server.models.base import Listener, ModelError, Options, Reply
from lurus_server.models.endpoint import Endpoint
from lurus_server.models.http.pool import Pool
from lurus_server.models.local.names import DEFAULT, Progress, failure, is_small, source_of
from lurus_server.models.prices import UNPRICED, ModelInfo
from lurus_server.models.providers import Provider, split_name
from lurus_server.models.remote import Backend, RemoteModel
from lurus_server.process.children import Child, receive_waiting, spawn
from lurus_server.process.environment import child_environment

if TYPE_CHECKING:
    from lurus_server.config.formats import ProviderSettings

CONTEXT_WINDOW = 32_768
SMALL_CONTEXT_WINDOW = 8192

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "numpy")
_LOG_TAIL_BYTES = 1200
# A long prompt on a few cores takes many minutes before its first token.
_STALL_SECONDS = 3600
# On a busy machine, threads that spin for long while they wait keep each other off the cores.
_THREADS = {"GOMP_SPINCOUNT": "2000"}
# What Qwen recommends for coding. Other models get llama.cpp's settings or those in their file.
_DEFAULT_SAMPLING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0}
# A small model goes astray when it samples, calls every tool in turn if it may call several, and
# once in a loop would fill the whole window.
_SMALL_SAMPLING = {"temperature": 0, "parallel_tool_calls": False, "max_tokens": 1024}


class LocalModel(RemoteModel):
    """The provider `local`: llama.cpp's server, spoken to like any compatible one."""

    def __init__(self, name: str, cache: Path, nursery: trio.Nursery, pool: Pool) -> None:
        self._server = server = LocalServer(split_name(name)[1], cache, nursery)
        settings: ProviderSettings = {
            "stallSeconds": _STALL_SECONDS,
            "contextWindow": server.context_window,
            "extraBody": server.extra_body,
        }
        self._pool = pool
        # The address and the key are known only once the server runs.
        endpoint = Endpoint(Provider("local", settings, dialect="local"), "", None, pool)
        super().__init__(name, Backend(endpoint, "local", ModelInfo(UNPRICED, cache, nursery)))
        self.abilities = abilities_of(name, small=server.small)

    async def stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        url, key = await self._server.endpoint(listener.progress)
        self._endpoint = Endpoint(self._provider, url, key, self._pool)
        # The running model may have lowered it.
        self._provider.settings["contextWindow"] = self._server.context_window
        return await super().stream(epoch, options, listener)


class _ServerRun:
    """One run of the child process. `start_ended` is set once it listens or has failed."""

    def __init__(self) -> None:
        self.key = os.urandom(24).hex()
        self.watchers: list[Progress] = []
        self.start_ended = trio.Event()
        self.child: Child | None = None
        self.url = ""
        self.problem = ""

    def is_over(self) -> bool:
        """Tell whether the child has failed to start, or has exited since."""
        exited = self.child is None or self.child.returncode is not None
        return self.start_ended.is_set() and (exited or not self.url)


class LocalServer:
    """The child that serves the model.

    The first request begins a run, and all requests wait until its start has ended. The child then
    either listens, so that the run has a `url`, or has failed with a `problem`. A run whose child
    has failed or exited is over, and the next request begins another.
    """

    def __init__(self, name: str, cache: Path, nursery: trio.Nursery) -> None:
        if missing := [module for module in _EXTRA if not find_spec(module)]:
            raise failure(
                f"The embedded model needs the extra `local`, and {missing[0]} is missing. In a "
                "clone of lurus, run `uv run --extra local lurus ...` or `pip install '.[local]'`."
            )
        source = source_of(name)
        self.small = is_small(source)
        # The child lowers this where the model was trained on less.
        self.context_window = SMALL_CONTEXT_WINDOW if self.small else CONTEXT_WINDOW
        sampling = _DEFAULT_SAMPLING if source == source_of(DEFAULT) else {}
        self.extra_body: Json = _SMALL_SAMPLING if self.small else sampling
        self._arguments = [str(source), str(cache.absolute()), str(self.context_window)]
        self._nursery = nursery
        self._run: _ServerRun | None = None

    async def endpoint(self, progress: Progress) -> tuple[str, str]:
        """Return the base URL and key, which change when a crashed server is started again."""
        if self._run is None or self._run.is_over():
            self._run = _ServerRun()
            self._nursery.start_soon(self._keep, self._run)
        run = self._run
        run.watchers.append(progress)
        try:
            await run.start_ended.wait()
        finally:
            run.watchers.remove(progress)
        if not run.url:
            raise ModelError("local_model_failed", run.problem or "The embedded model was stopped.")
        return run.url, run.key

    async def _keep(self, run: _ServerRun) -> None:
        argv = [*python_module("lurus_server.models.local"), *self._arguments]
        hub = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
        env = child_environment(None) | hub | _THREADS
        try:
            async with spawn(argv, cwd="/", env=env, stdin=True, waits_for_input=True) as run.child:
                await self._follow(run, run.child)
        except (OSError, trio.BrokenResourceError) as error:
            run.problem = f"Cannot start the embedded model: {error}. Install lurus again."
        finally:
            run.start_ended.set()

    async def _follow(self, run: _ServerRun, child: Child) -> None:
        """Read the child's reports and its log until it has ended."""
        log = b""

        async def keep_log() -> None:
            nonlocal log
            async for chunk in child.stderr:
                log = (log + chunk)[-_LOG_TAIL_BYTES:]

        await child.stdin.send_all(f"{run.key}\n".encode())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_log)
            splitter = LineSplitter()
            async for chunk in child.stdout:
                for line in splitter.feed(bytes(chunk)):
                    self._apply_report(run, orjson.loads(line))
            code = await child.wait()
            nursery.cancel_scope.cancel()
        if not run.problem:
            last_words = (log + receive_waiting(child.stderr)).decode(errors="replace").strip()
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            run.problem = (
                f"The embedded model's server {ending}. Check that the model's file is whole and "
                f"fits in memory, or try local/small.\n{last_words[-_LOG_TAIL_BYTES:]}"
            ).strip()

    def _apply_report(self, run: _ServerRun, report: Json) -> None:
        if report["type"] == "progress":
            for watcher in run.watchers:
                watcher(report["label"], report["completed"], report["total"])
        elif report["type"] == "failed":
            run.problem = report["message"]
        else:
            run.url, self.context_window = report["url"], report["contextWindow"]
            run.start_ended.set()
