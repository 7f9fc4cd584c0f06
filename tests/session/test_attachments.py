import base64

import pytest

from lurus_server.session.mentions import mentions
from support.daemon import of_kind

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20) + b"IEND\xaeB`\x82"
EXISTING = {"a.py", "src", "src/", "Makefile", "property", "my file.txt"}


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("see @a.py, and (@src/).", ["a.py", "src/"]),
        ('@Makefile @a.py @a.py @"my file.txt"', ["Makefile", "a.py", "my file.txt"]),
        ("@missing.txt and @no/such", ["missing.txt", "no/such"]),
        ("@App.swift @.env.local or @pytest.fixture", ["App.swift", ".env.local"]),
        ("mail me@a.py or @alice", []),
        ("@property\ndef x(): ...", []),
        ('@app.get("/a/b")\n@pytest.fixture\nasync def x(): ...', []),
        ("`@a.py` and\n```\n@a.py\n```", []),
        ("@@ -1,2 +1,2 @@ and @ alone", []),
    ],
)
def test_mentions(text, paths):
    assert [each.path for each in mentions(text, EXISTING.__contains__)] == paths


def notices(events):
    return [
        each["message"] for each in of_kind(events, "system/notice") if each["code"] == "attachment"
    ]


def test_files_folders_images_and_text_reach_the_model(scratch, model):
    scratch.write("src/a.py", "ALPHA")
    scratch.write("p.png", PNG)
    attachments = [{"type": "text", "name": "stdin", "text": "BETA"}]
    events = scratch.daemon().prompt("see @src/a.py @src @p.png", attachments=attachments)
    sent = model.requests[0].raw
    assert all(part in sent for part in (b"ALPHA", b"BETA", b"\\na.py", base64.b64encode(PNG)))
    assert notices(events) == of_kind(events, "tool_use_begin") == []


def test_what_cannot_be_attached_gives_a_notice(scratch, model):
    scratch.write("blob.bin", b"\0\1\2")
    scratch.write("big.txt", "line\n" * 100_000)
    scratch.write(".env", "NAME=HIDDEN\n")
    scratch.write(scratch.home / "notes.txt", "HIDDEN")
    events = scratch.daemon().prompt(
        "@gone.txt @blob.bin @big.txt @.env @~/notes.txt", approve="deny"
    )
    assert [text.split()[0] for text in notices(events)] == [
        "@gone.txt",
        "@blob.bin",
        "@big.txt",
        "@.env",
        "@~/notes.txt",
    ]
    assert (
        "Go on with what the project holds" not in notices(events)[-1]
        and b"Go on with what the project holds" in model.requests[0].raw
    )
    assert [denial["category"] for denial in events[-1]["deniedActions"]] == ["secret", "outside"]
    assert events[-1]["status"] == "success" and b"HIDDEN" not in model.requests[0].raw


def test_the_rest_of_a_long_text_is_in_a_file(scratch, model):
    text = "x" * 2_000_000 + "MIDDLE" + "y" * 2_000_000
    events = scratch.daemon().prompt(
        "go", attachments=[{"type": "text", "name": "stdin", "text": text}]
    )
    (spilled,) = (scratch.folder / "tmp").glob("*/text-*.txt")
    assert spilled.read_text() == text and str(spilled).encode() in model.requests[0].raw
    assert len(notices(events)) == 1 and b"MIDDLE" not in model.requests[0].raw
