"""A journal is refused with a LurusError, or else can be shown, resumed and sent to a model."""

import io
import json
import tempfile
import zlib
from pathlib import Path
from types import SimpleNamespace

from fuzz.encoders import check_calls, check_request
from lurus_protocol import codec
from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.agent.context.history import History
from lurus_server.agent.context.recorder import Recorder
from lurus_server.changes.edits import add_up
from lurus_server.changes.recorded import Changes, chains_of
from lurus_server.core.conversation import user_text
from lurus_server.core.workspace import Workspace
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.session import replay
from lurus_server.session.unfinished import UnfinishedPrompts
from lurus_server.storage.facts import Facts
from lurus_server.storage.reader import JournalReader
from lurus_server.storage.search import search
from support.schema import check_line

WORKSPACE = Workspace(Path("/project"), Path("/project"), [], Path("/temp"), Path("/home"), ())
SOURCES = (
    "lurus_server.storage.records",
    "lurus_server.core.conversation",
    "lurus_server.agent.context.history",
    "lurus_server.models.formats",
)
_PATH = Path("journal.jsonl")


def records_in(data):
    return list(JournalReader(io.BytesIO(data), _PATH))


def journal(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data.replace(b'": ', b'":').replace(b', "', b',"'))  # as the daemon writes it
        file.flush()
        found = search(file.name, {"title": ""}, ["go"])
    assert not found or "go" in found["match"].casefold()
    try:
        records = records_in(data)
    except LurusError as error:
        assert error.code in ("storage_corrupt", "storage_too_new")
        return
    changes = Changes(JournalReader(io.BytesIO(data), _PATH))
    for chain in chains_of(changes.edits, changes.project or _PATH)[0].values():
        assert len(add_up(chain)) <= len(chain)
    history, added = _resume(records)
    check_calls(history.epoch.messages)

    again, more = _resume(records + records_in(_lines(records[0], *added))[1:])
    assert not more, "a second resume finds more to mend"
    assert again.epoch.messages == history.epoch.messages

    Recorder(history).add(user_text("Go on."))
    dialect = ("openai-chat", "mistral", "gemini", "deepseek")[zlib.crc32(data) % 4]
    for provider in ("anthropic", "openai", dialect):
        check_request(history.epoch, provider)

    values = OverflowStore()
    for event in replay.events(records, "session"):
        check_line(values.fit(event))
    replay.markdown(records, "session").encode()


def _resume(records):
    added = []
    facts, history, unfinished = Facts(), History(), UnfinishedPrompts()
    for record in records:
        for fold in (facts, history, unfinished):
            fold.apply(record)
    recorder = Recorder(history, SimpleNamespace(append=added.append))
    unfinished.close(recorder, WORKSPACE, facts.cost, screened=False, goes_on=False)
    return history, added


def _lines(*records):
    return b"".join(map(codec.encode, records))


def record(kind, prompt=1, **fields):
    return {"kind": kind, "prompt": prompt, **fields}


def asked(number):
    return [
        record("prompt", number, id=f"p{number}", text="Go."),
        record("message", number, message=user_text("Go."), origin="prompt"),
    ]


def answer(*content, prompt=1, **fields):
    message = {"role": "assistant", "content": list(content)}
    return record("message", prompt, message=message, **fields)


def call(id_, **fields):
    return {"type": "tool_call", "id": id_, "name": "Read", "input": {"path": "a`"}, **fields}


def result(id_, prompt=1, **fields):
    block = {"type": "tool_result", "id": id_, "status": "success", "text": "ok", **fields}
    return record("message", prompt, message={"role": "tool", "result": block})


def thinking(**opaque):
    return {"type": "thinking", "text": "Hm.", "opaque": opaque}


def done(number, error=None, **fields):
    return record("done", number, outcome=empty_outcome(error) | fields)


def written(*records):
    header = {"kind": "session", "version": 1, "cwd": "/project", "createdAt": 1.5}
    return "".join(f"{json.dumps(each)}\n" for each in (header, *records)).encode()


_TEXT = {"type": "text", "text": "Done."}
_IMAGE = {"type": "image", "mediaType": "image/png", "data": "AAAA"}
_TOOLS = [{"name": "Read", "description": "Reads.", "parameters": {"type": "object"}}]
_EPOCH = record("epoch", model="a/b", date="2026-01-01", system="Be brief.", tools=_TOOLS)

PARTS = {"journal": journal}
SEEDS = {
    "journal": [
        written(
            {"kind": "rules", "permissions": {"deny": ["Bash"]}},
            record("prompt", id="p1", text="ls", shell=True),
            record("command", call=call("a"), result=result("a")["message"]["result"]),
            record("prompt", 2, id="p2", text="Go.", attachments=[{"type": "file", "path": "a"}]),
            record("removed", 2),
            *asked(3),
        ),
        written(
            {"kind": "settings", "settings": {"model": "a/b", "mode": "agent"}},
            {"kind": "title", "text": "Go."},
            *asked(1),
            answer(_TEXT, origin="draft"),
            done(1, status="success", text="{}", structuredOutput={}, costUsd=0.5),
        ),
        written(
            _EPOCH,
            *asked(1),
            answer(thinking(signature="s"), thinking(data="d"), call("a"), call("b")),
            record("edit", path="/project/a", before=None, after="0" * 64),
            record("edit", path="/p/a", pathBytes="2f702fe9", before="0" * 64, after=None),
            result("b", images=[_IMAGE]) | {"edit": {"path": "a", "diff": "+a"}},
            result("a", status="error"),
        ),
        written(
            _EPOCH,
            *asked(1),
            answer(thinking(item={"type": "reasoning"}), _TEXT | {"opaque": {"id": "m"}}),
            record("message", message={"role": "user", "content": [_IMAGE, _TEXT]}, origin="steer"),
            answer(thinking(field="reasoning"), call("a", opaque={"extra_content": {}})),
        ),
        written(
            *asked(1),
            answer(thinking(details=[{"text": "a"}]), call("a", malformed="not JSON")),
            result("a"),
            record("compaction", summary="So far.", keep=2, tokensBefore=9, tokensAfter=3),
            record("partial", text="Half"),
            record("prompt", 2, id="p2", text="Queued."),
        ),
        written(
            *asked(1),
            done(1, LurusError("timeout", "Too late.")),
            *asked(2),
            answer(call("a"), prompt=2),
            {"kind": "rewind", "first": 2, "last": 2},
            *asked(3),
        ),
    ]
}
