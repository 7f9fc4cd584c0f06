import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lurus.review import formats, words
from lurus.review.diff import FileDiff
from lurus.review.findings import ReviewFinding
from lurus.review.report import ReviewReport
from lurus_protocol.errors import LurusError
from support.github import check_request
from support.review import check_sarif

PATH = "a b,c:%é.txt"
HOSTILE = "@bob #12 {0} [a](http://x.example) <img src=x>\n::error::x ##[error]y \x1b[2J `@kept`"


@pytest.fixture
def report():
    report = ReviewReport()
    report.commit, report.summaries = "c" * 40, {1: HOSTILE}
    report.files = {
        PATH: FileDiff(PATH, "", "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r\n"),
        "gone": FileDiff("gone", "", "@@ -1 +0,0 @@\n-x\n"),
    }
    report.add(ReviewFinding(PATH, 1, 2, "error", HOSTILE, "A\n```"))
    report.add(ReviewFinding("gone", 1, 1, "note", "Still used.", None))
    report.unplaced = [ReviewFinding("x\n::error::", 9, 9, "note", HOSTILE, None)]
    report.left_out = [("logo.png", "binary")]
    return report


def parsed(report, name):
    return json.loads(formats.render(report, name))


def test_sarif(report):
    report.error = LurusError("timeout", "Too slow.")
    check_sarif(log := parsed(report, "sarif"))
    (run,) = log["runs"]
    first = run["results"][0]
    assert first["message"]["text"].startswith("@\u200bbob #\u200b12 {{0}} \\[a\\](")
    assert first["fixes"][0]["artifactChanges"][0] == {
        "artifactLocation": {"uri": "a%20b%2Cc%3A%25%C3%A9.txt", "uriBaseId": "%SRCROOT%"},
        "replacements": [
            {
                "deletedRegion": {"startLine": 1, "endLine": 2},
                "insertedContent": {"text": "A\r\n```"},
            }
        ],
    }
    assert not run["invocations"][0]["executionSuccessful"] and "logo.png" in json.dumps(run)


def test_github(report):
    report.left_out += [(f"file {number}", "binary") for number in range(5000)]
    check_request("post", "/repos/o/r/pulls/1/reviews", review := parsed(report, "github"))
    bodies = [each.pop("body") for each in review["comments"]]
    assert review["comments"] == [
        {"path": PATH, "start_line": 1, "start_side": "RIGHT", "line": 2, "side": "RIGHT"},
        {"path": "gone", "line": 1, "side": "LEFT"},
    ]
    (fence,) = [token for token in MarkdownIt().parse(bodies[0]) if token.type == "fence"]
    assert (fence.info, fence.content) == ("suggestion", "A\n```\n")
    assert len(review["body"]) < 65_536 and "logo.png" in review["body"]


def test_gitlab(report):
    issues = parsed(report, "gitlab")
    assert len({each.pop("fingerprint") for each in issues}) == 2
    assert issues[1] == {
        "description": "Still used.",
        "check_name": "lurus",
        "severity": "info",
        "location": {"path": "gone", "lines": {"begin": 1, "end": 1}},
    }


def test_rdjson(report):
    lines = {"start": {"line": 1}, "end": {"line": 2}}
    assert parsed(report, "rdjson")["diagnostics"][0] == {
        "message": words.markdown(HOSTILE),
        "severity": "ERROR",
        "location": {"path": PATH, "range": lines},
        "suggestions": [{"range": lines, "text": "A\n```"}],
    }


def test_the_log_gets_only_our_commands(report):
    assert [line.split("::")[1] for line in formats.render(report, "annotations").split("\n")] == [
        "error file=a b%2Cc%3A%25é.txt,line=1,endLine=2,title=lurus",
        "notice file=gone,line=1,endLine=1,title=lurus%2C on removed line 1",
        "notice title=lurus%3A 1 error%2C 2 notes",
    ]
    assert not re.search(r"(?m)^\s*::|##\[|\x1b", formats.render(report, "text"))


@pytest.mark.parametrize("name", ["sarif", "annotations", "github", "gitlab", "rdjson"])
def test_nobody_is_mentioned(report, name):
    output = formats.render(report, name)
    assert "@bob" not in output and "#12" not in output and "`@kept`" in output


PIECES = [*"`\\\n\r *_[]()<>!#|-=:&~", "```", "```suggestion", "    ", "@a", "&#64;a", "1. ", "<b>"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_words_stay_text_in_markdown(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    *tokens, last = parser.parse(f"{words.markdown(text)}\n\n<!-- end -->")
    assert last.type == "html_block"
    for token in tokens:
        assert token.type in ("paragraph_open", "paragraph_close", "inline", "fence")
        assert not token.info
        for child in token.children or ():
            assert child.type in ("text", "softbreak", "code_inline")
            assert child.type != "text" or "@a" not in child.content
