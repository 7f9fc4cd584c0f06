"""What the bot reads of strangers: comments, logs, and the words that it is to publish."""

from lurus.bot import commits, material, reviews
from lurus.bot.folder import Review, ReviewState, Task
from lurus.bot.status import marker_in
from lurus.review import words
from lurus_protocol import visible

SOURCES = [module.__name__ for module in (visible, material, reviews, words)]
_TASK = Task(kind="issue", key="k", branch="main")
_STATE = ReviewState(series="s", commit="1" * 40, findings=[])


def _text(data):
    return data.decode(errors="replace")


def comment(data):
    text = visible.visible_text(_text(data))
    assert len(text) < visible.MAX_TEXT_CHARS + 100 and not set(text) & set("\0\x1b\u200b\u202e")
    if visible.mentions(_text(data), "@lurus"):
        assert "lurus" in text.lower() or len(text) > visible.MAX_TEXT_CHARS


def log(data):
    excerpt = material.log_excerpt("unit", _text(data))
    assert len(excerpt) < material.MAX_LOG_CHARS + 100 and "\x1b" not in excerpt


def reply(data):
    """The model's words pass the check of what is published, so they are inert."""
    body = words.markdown(_text(data))
    reviews._require_inert(Review(commit_id="1" * 40, body=body[:60_000], comments=[]))
    assert not marker_in(body)
    subject = commits.subject_of(_text(data), _TASK)
    assert len(subject) <= commits.MAX_SUBJECT_CHARS and not set(subject) & set("\0\n[")


def state(data):
    assert len(reviews._states_in([_text(data)])) <= 1


PARTS = {"comment": comment, "log": log, "reply": reply, "state": state}
_MARKDOWN = [
    "@lurus fix `a` <!-- b -->\n\n> c\n\n```py\nd\n```\n\n![e](f 'g') [h][i]\n\n[i]: j",
    '<details open><summary>a</summary>\n\n- [ ] b &amp; c\n\n<img alt="d"></details>',
    "# a\n\n| b | c |\n|---|---|\n| 1 | ~~2~~ |\n\n1. <http://x.test>\n   - **d** #1",
]
SEEDS = {
    "comment": _MARKDOWN,
    "log": ["2027-01-01T00:00:00.0000000Z \x1b[31mFAILED\x1b[0m\r\n##[error]Exit 1.\nCleaning"],
    "reply": _MARKDOWN,
    "state": [reviews._body(["Fine."], "key", _STATE)],
}
