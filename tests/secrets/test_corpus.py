"""Masking's two error rates. Run this file with Python to print them.

Change the rules by the errors in `tuned.txt` only, or the rates of `held_out.txt` mean nothing.
"""

import random
import re
import string
import uuid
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


def errors(part):
    """Returns the wrongly treated lines and the number of all, for secret and ordinary lines."""
    wrong, counts = {"missed": [], "hidden": []}, {"missed": 0, "hidden": 0}
    for template in Path(__file__).with_name(f"{part}.txt").read_text().splitlines():
        if template.startswith("#"):
            continue
        secret = re.search("«(.*)»", marked := filled(template))
        line, secrets = re.sub("[«»]", "", marked), Secrets()
        secrets.add_variables(dict(parse_env(line)))
        masked, kind = secrets.mask(line), "missed" if secret else "hidden"
        counts[kind] += 1
        if secret[1] in masked if secret else masked != line:
            wrong[kind].append(template)
    return wrong, counts


@pytest.mark.parametrize(("part", "missed", "hidden"), [("tuned", 1, 1), ("held_out", 6, 7)])
def test_the_error_rates_do_not_grow(part, missed, hidden):
    wrong, _ = errors(part)
    assert len(wrong["missed"]) <= missed, wrong
    assert len(wrong["hidden"]) <= hidden, wrong


if __name__ == "__main__":
    for name in ("tuned", "held_out"):
        wrong, counts = errors(name)
        print(name, {kind: f"{len(wrong[kind])} of {counts[kind]}" for kind in wrong})
