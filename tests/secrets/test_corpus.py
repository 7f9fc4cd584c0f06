"""Masking's two error rates. Run this file with Python to print them.

A line's name decides its half. Change the rules by the errors of the first half only.
"""

import random
import re
import string
import uuid
import zlib
from pathlib import Path

import pytest

from lurus_server.secrets.masking import Secrets
from lurus_server.secrets.values import parse_env

B62 = string.ascii_letters + string.digits
ALPHABETS = {
    "hex": "0123456789abcdef",
    "b62": B62,
    "b64": f"{B62}+/",
    "url": f"{B62}-_",
    "up": string.ascii_uppercase + "234567",
    "num": string.digits,
}


def filled(line):
    chance = random.Random(line)
    line = line.replace("{uuid}", str(uuid.UUID(int=chance.getrandbits(128))))
    return re.sub(
        r"\{(\w+):(\d+)\}", lambda m: "".join(chance.choices(ALPHABETS[m[1]], k=int(m[2]))), line
    )


def errors(half):
    """Returns the wrongly treated lines and the number of all, for secret and ordinary lines."""
    wrong, counts = {"missed": [], "hidden": []}, {"missed": 0, "hidden": 0}
    for template in Path(__file__).with_name("corpus.txt").read_text().splitlines():
        if template.startswith("#") or zlib.crc32(template.partition("=")[0].encode()) % 2 != half:
            continue
        secret = re.search("«(.*)»", marked := filled(template))
        line, secrets = re.sub("[«»]", "", marked), Secrets()
        secrets.add_variables(dict(parse_env(line)))
        masked, kind = secrets.mask(line), "missed" if secret else "hidden"
        counts[kind] += 1
        if secret[1] in masked if secret else masked != line:
            wrong[kind].append(template)
    return wrong, counts


@pytest.mark.parametrize(("half", "missed", "hidden"), [(0, 1, 0), (1, 4, 5)])
def test_the_error_rates_do_not_grow(half, missed, hidden):
    wrong, _ = errors(half)
    assert len(wrong["missed"]) <= missed, wrong
    assert len(wrong["hidden"]) <= hidden, wrong


if __name__ == "__main__":
    for half, name in enumerate(("tuned to", "held out")):
        wrong, counts = errors(half)
        print(name, {kind: f"{len(wrong[kind])} of {counts[kind]}" for kind in wrong})
