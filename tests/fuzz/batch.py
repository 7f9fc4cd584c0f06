"""Prompt files and state files are refused with a LurusError, or else can be used."""

import functools
import json
from xml.etree import ElementTree

from fuzz.files import saved
from lurus.batch.junit import junit_xml
from lurus.batch.prompts import BatchPrompt, read_prompts
from lurus.batch.results import BatchReport, new_result
from lurus.batch.state import StateFile
from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.daemon.parser import Rejected, RequestParser

SOURCES = ("lurus.batch.prompts", "lurus.batch.state", "lurus.batch.results")
_BOM = b"\xef\xbb\xbf"
_PROMPT = BatchPrompt(1, 1, "Go.", ".", {}, {}, 0)


def prompts(suffix, data):
    found = _read(suffix, data)
    if b"\r" not in data and not data.startswith(_BOM):
        assert _read(suffix, _BOM + data.replace(b"\n", b" \r\n")) == found
    for number, prompt in enumerate(found or (), 1):
        assert prompt.number == number <= prompt.line
        request = {"type": "prompt", "id": "1", "text": prompt.text, **prompt.fields}
        admitted = RequestParser().parse(codec.encode(request))
        assert not isinstance(admitted, Rejected), "a slip is found only after others were paid for"


def _read(suffix, data):
    try:
        return read_prompts(str(saved(f"prompts.{suffix}", data)))
    except LurusError as error:
        assert error.code == "usage"
        return None


def state(data):
    path = saved("state", data)
    try:
        with StateFile(str(path)) as opened:
            reused = opened.success("a")
            opened.record("new", new_result(_PROMPT))
    except LurusError as error:
        assert error.code in ("usage", "storage_corrupt", "storage_too_new")
        assert path.read_bytes() == data, "a refused file was changed"
        return
    with StateFile(str(path)) as opened:
        assert (opened.success("a"), opened.success("new")) == (reused, new_result(_PROMPT))
    if reused:
        _report(reused)


def _report(result):
    """What a batch does with a result that it reuses, short of touching the files that it names."""
    report = BatchReport("prompts.txt")
    report.prompts, report.results = [_PROMPT], {1: result}
    codec.encode(report.as_json())
    ElementTree.fromstring(junit_xml(report))
    for name in ("prompt", "response", "patch", "patchFile", "checkout"):
        assert isinstance(result[name] or "", str)


def state_file(**fields):
    line = {"key": "a", "result": new_result(_PROMPT) | fields}
    return f'{{"format":"lurus-batch-state","version":1}}\n{json.dumps(line)}\n'


_DENIAL = {"toolUseId": "1", "tool": "Bash", "category": "rule", "summary": "s", "reason": "r"}

PARTS = {
    "txt": functools.partial(prompts, "txt"),
    "jsonl": functools.partial(prompts, "jsonl"),
    "state": state,
}
SEEDS = {
    "txt": ["One.\n\nTwo é.\n---\n\n  Three\n --- \n---\nThree\n", "\ufeffOne\r\n---\r\nTwo\rb"],
    "jsonl": [
        '{"prompt": "a", "cwd": "b", "settings": {"mode": "ask", "model": "a/b"}}\n\n'
        '{"prompt": "a", "effort": "low", "maxMode": true, "thinkingMode": null}\n',
        '{"prompt": "a", "maxTurns": 2, "timeoutSeconds": 1.5, "maxCostUsd": 1, "verify": "true"}',
        '{"prompt": "a", "jsonSchema": {"type": "object", "required": ["a"]}}\n',
    ],
    "state": [
        state_file(response="Hi", tokens=3, costUsd=0.5, structuredOutput={"a": 1}),
        state_file(deniedActions=[_DENIAL], attachmentNotices=["n"]) + '{"key":"torn',
        state_file(patch="+a", patchFile="a.patch", patchStatus="applying", checkout="/project"),
        state_file(status="error", error={"code": "timeout", "message": "m", "retryable": False}),
    ],
}
