"""A journal far larger than its conversation is read without being held in memory."""

import json
import sys
from pathlib import Path

import pytest

from fuzz.journals import answer, asked, call, done, record, result, written

IMAGE = {"type": "image", "mediaType": "image/png", "data": "A" * 500_000}
PROMPTS = 120


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resume_show_fork_export_and_rewind(scratch):
    daemon = scratch.daemon("--no-session")
    id_ = daemon.request("session_start")["sessionId"]
    daemon.prompt("Kept for its prompt.", sessionId=id_)
    daemon.request("session_close", sessionId=id_)
    [path] = scratch.state.glob("sessions/*/*.jsonl")
    records = []
    for n in range(1, PROMPTS + 1):
        records += [*asked(n), answer(call(f"c{n}"), prompt=n), result(f"c{n}", n, images=[IMAGE])]
        records += [
            record("compaction", n, summary="So far.", keep=2, tokensBefore=9, tokensAfter=3)
        ]
        records += [done(n)]
    path.write_bytes(written(*records))
    before = peak_mib(daemon)

    assert daemon.request("session_start", resume=id_)["type"] == "result"
    assert daemon.request("session_start", fork=id_)["type"] == "result"
    assert daemon.request("session_history", sessionId=id_)["events"]
    assert daemon.request("session_export", sessionId=id_)["text"].count("## User") == PROMPTS
    handle = daemon.request("session_export", sessionId=id_, format="jsonl")["overflow"]["text"]
    assert daemon.request("rewind", sessionId=id_, promptNumber=PROMPTS)["text"] == "Go."

    assert peak_mib(daemon) - before < 20 < path.stat().st_size / 2**21
    start = daemon.request("value_read", handle=handle)["text"]
    assert path.read_text().startswith(json.loads(f'{start}"'))
