"""`--record`: a run's answers as JSON lines, after a first line that gives the format."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Epoch, Json, map_text, text_of
from lurus_server.models.base import Listener, Model, ModelError, Options, Reply

if TYPE_CHECKING:
    pass

FORMAT = "lurus-recording"
FORMAT_VERSION = 1
_PROJECT_MARK = "${LURUS_PROJECT}"


class ProjectPaths:
    """The project's path, which a recording leaves out so that it plays in any checkout."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._pattern = re.compile(rf"(?<![\w.-]){re.escape(self._root)}(?![\w-]|\.\w)")

    def hide(self, text: str) -> str:
        return text if self._root == "/" else self._pattern.sub(_PROJECT_MARK, text)

    def show(self, text: str) -> str:
        return text.replace(_PROJECT_MARK, self._root)

    def opening(self, epoch: Epoch) -> str:
        """Return a digest that tells apart conversations which begin side by side."""
        asked = (m["content"] for m in reversed(epoch.messages) if m["role"] == "user")
        text = codec.clean(self.hide(text_of(next(asked, []))))
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class RecordingFile:
    """The file of `--record`, which all of the daemon's models add to."""

    def __init__(self, path: str) -> None:
        self._path = Path(os.path.expanduser(path)).absolute()
        self._conversations: dict[str, int] = {}
        self._begun = False
        self._write(b"", "ab")  # an old recording stays until there is something to replace it
        if self._path.is_file():
            with self._path.open("rb") as file:
                start = file.read(200)
            if start.strip() and FORMAT.encode() not in start.lstrip().partition(b"\n")[0]:
                problem = f"{self._path} is not a recording, and was left as it is."
                raise LurusError("usage", f"{problem} Give --record a new file.")

    def begin(self, epoch: Epoch, options: Options) -> Json:
        """Return the fields by which a replay finds an answer."""
        number = self._conversations.setdefault(options.cache_key, len(self._conversations) + 1)
        return {"conversation": number, "opening": ProjectPaths(options.root).opening(epoch)}

    def add(self, fields: Json, content: list[Any], options: Options) -> None:
        project = ProjectPaths(options.root)
        blocks = [{k: v for k, v in block.items() if k != "opaque"} for block in content]
        hidden = map_text(blocks, lambda text: project.hide(options.mask(text)))
        if not self._begun:
            self._write(codec.encode({"format": FORMAT, "version": FORMAT_VERSION}), "wb")
            self._begun = True
        self._write(codec.encode(fields | {"content": hidden}), "ab")

    def _write(self, data: bytes, mode: str) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open(mode) as file:
                file.write(data)
        except OSError as error:
            problem = f"Cannot write the recording {self._path}: {error.strerror}."
            raise LurusError("storage_failed", f"{problem} Give --record another file.") from None


class RecordedModel:
    """A model whose answers are also written to a recording."""

    def __init__(self, model: Model, recorder: RecordingFile) -> None:
        self.name, self.provider, self.abilities = model.name, model.provider, model.abilities
        self.context_window, self.cost = model.context_window, model.cost
        self._model = model
        self._recorder = recorder

    @property
    def acts_as(self) -> str:
        return self._model.acts_as

    async def stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        fields = self._recorder.begin(epoch, options)
        fields["window"] = self.context_window(options)
        fields["small"] = not self.abilities.gets_instructions  # which the name does not tell
        copying = _CopyingListener(listener)
        try:
            reply = await self._model.stream(epoch, options, copying)
        except ModelError as error:
            # These two change the history, so a replay must meet them too.
            if copying.fragments or error.code == "context_overflow":
                fields["error"] = {"code": error.code, "retryable": error.retryable}
                said = {"type": "text", "text": "".join(copying.fragments)}
                self._recorder.add(fields, [said], options)
            raise
        fields |= {"model": self.acts_as, "stop": reply.stop, "usage": reply.usage}
        self._recorder.add(fields, reply.content, options)
        return reply


class _CopyingListener:
    """A listener that keeps the text, so that an answer which broke off can be recorded."""

    def __init__(self, listener: Listener) -> None:
        self.fragments: list[str] = []
        self.thinking = listener.thinking
        self.notice, self.progress = listener.notice, listener.progress
        self.rate_limits, self.silent = listener.rate_limits, listener.silent
        self._listener = listener

    async def text(self, fragment: str) -> None:
        self.fragments.append(fragment)
        await self._listener.text(fragment)
