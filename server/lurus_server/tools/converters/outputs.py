"""Turns the HTML outputs of a notebook's cells into Markdown, all in one process."""

import json
from typing import Any

from lurus_server.tools.converters.html import to_markdown


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return `texts`, one for each piece of HTML in the JSON list that `data` holds."""
    return {"texts": [to_markdown(source, "")[1] for source in json.loads(data)]}
