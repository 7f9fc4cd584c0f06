"""The code blocks of the manual."""

import re

from support.schema import ROOT


def examples(page):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"(?ms)^```\w+\n(.*?)^```", text)
