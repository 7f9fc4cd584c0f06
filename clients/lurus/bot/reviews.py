"""Posts a review, and reads back what our earlier ones have left for it.

A review's hidden last line has a digest of its result, so that it is posted once. If the review
was whole, its state follows, compressed. The forge is the only storage that every job has.
"""

from __future__ import annotations

import base64
import contextlib
import re
import zlib
from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.token import Token

from lurus.bot.api import ForgeError
from lurus.bot.folder import Result, Review, ReviewState, Task
from lurus.bot.forge import GitHub, Json
from lurus.bot.repeats import marked_in, unsaid
from lurus.bot.status import marker_in
from lurus.review import words
from lurus.review.report import digest
from lurus.shared import console
from lurus_protocol.display import fenced
from lurus_protocol.errors import LurusError

MAX_BODY_CHARS = 65_000  # GitHub refuses over 65,536
_MAX_STATE_BYTES = 1 << 20
_MARKER = re.compile(r"<!-- lurus-review:(\w+):([A-Za-z0-9+/=]*) -->")


def states_of(forge: GitHub, task: Task) -> list[ReviewState]:
    assert task.number
    return _states_in(_ours(forge, forge.reviews(task.number)))


def post(forge: GitHub, task: Task, result: Result, cost: str) -> str | None:
    """Post what was not said before. Return its address, or None if there is nothing new."""
    review, state = result.review, result.review_state
    assert review and task.number
    _require_inert(review)
    bodies = _ours(forge, forge.reviews(task.number))
    key = digest(result.model_dump_json())[:16]
    is_posted = any(f"<!-- lurus-review:{key}:" in (marker_in(body) or "") for body in bodies)
    # A job that is run again on a reviewed commit has found nothing to read.
    reviewed = {(each.series, each.commit) for each in _states_in(bodies)}
    if is_posted or (state and not task.request and (state.series, state.commit) in reviewed):
        console.note("lurus: Earlier reviews have said all of this, so nothing is posted.")
        return None
    posted = marked_in([*bodies, *_ours(forge, forge.line_comments(task.number))])
    comments = unsaid([each.model_dump(exclude_none=True) for each in review.comments], posted)
    blocks = [review.body, cost]
    if repeated := len(review.comments) - len(comments):
        blocks.append(f"Findings that earlier comments have told: {repeated}.")
    try:
        sent = forge.add_review(task.number, review.commit_id, _body(blocks, key, state), comments)
    except ForgeError as error:
        # GitHub refuses a whole review for one line that its own diff lacks.
        if error.status != 422 or not comments:
            raise
        console.note(f"lurus: The findings go into the body. {words.log_line(error.message)}")
        blocks += map(_listed, comments)
        sent = forge.add_review(task.number, review.commit_id, _body(blocks, key, state), [])
    return str(sent["html_url"])


def _ours(forge: GitHub, posts: Iterable[Json]) -> list[str]:
    """Return the bodies that we have posted. An author's copy of a marker must hide nothing."""
    marked = (each for each in posts if "<!-- lurus" in (each["body"] or ""))
    return [each["body"] for each in marked if forge.is_us(each["user"])]


def _states_in(bodies: list[str]) -> list[ReviewState]:
    states = []
    for body in bodies:
        if found := _MARKER.fullmatch(marker_in(body) or ""):
            # Without it, the next review takes more commits, and so misses nothing.
            with contextlib.suppress(ValueError, zlib.error):
                packed = base64.b64decode(found[2])
                data = zlib.decompressobj().decompress(packed, _MAX_STATE_BYTES)
                states.append(ReviewState.model_validate_json(data))
    return states


def _body(blocks: list[str], key: str, state: ReviewState | None) -> str:
    """Join the blocks that fit, and add the hidden line, with the state if that fits too."""
    room = MAX_BODY_CHARS - 200
    text = words.fitting(blocks, room, "The rest does not fit here, and is in the job's result.")
    packed = base64.b64encode(zlib.compress(state.model_dump_json().encode())) if state else b""
    stored = packed.decode() if len(text) + len(packed) <= room else ""
    return f"{text}\n\n<!-- lurus-review:{key}:{stored} -->"


def _listed(comment: Json) -> str:
    """Return a line's comment with its place, for where it cannot stand on that line."""
    place = f"{comment['path']}:{comment.get('start_line', comment['line'])}"
    return f"{fenced(place)}\n\n{comment['body']}"


def _require_inert(review: Review) -> None:
    """Refuse what `lurus review` never writes: links, images, HTML and mentions."""
    parser = MarkdownIt("commonmark")
    for text in (review.body, *(each.body for each in review.comments)):
        tokens = parser.parse(text[:MAX_BODY_CHARS])
        inner = [child for token in tokens for child in token.children or ()]
        if len(text) > MAX_BODY_CHARS or any(map(_acts, [*tokens, *inner])):
            problem = "The review is not as lurus writes one, so it was not posted."
            raise LurusError("publish_refused", f"{problem} Did another step change the folder?")


def _acts(token: Token) -> bool:
    if token.type.startswith("html"):
        return not re.fullmatch(r"<!-- lurus:\w+ -->\s*", token.content)
    if token.type == "text":
        return bool(re.search(r"@\w", token.content))
    return token.type in ("link_open", "image")
