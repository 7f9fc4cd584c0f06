"""What a program draws in a job's terminal, and what is typed to it."""

import functools
import re

from fuzz import chunks
from fuzz.files import folder
from lurus_server.core.spills import SpillFolder
from lurus_server.core.workspace import Workspace
from lurus_server.environment.shell.screen import ScreenOutput
from lurus_server.policy.shell import typed
from lurus_server.secrets.masking import Secrets

SOURCES = ("lurus_server.environment.shell.screen", typed.__name__)
_CONTROLS = "[\0-\t\v-\x1f\x7f-\x9f]"
_PAINT = r"\x1b\[[\d;]*m|\x1b[78]|\r\n"


@functools.cache
def _secrets():
    secrets = Secrets()
    secrets.add(["aB3dE5fG7hJ9kL1mN3"])
    return secrets


def screen(data):
    """Neither the model nor a person's terminal gets a control code of the program's."""
    (project := folder() / "terminal").mkdir(exist_ok=True)
    workspace, replies = Workspace(project, project, (), folder(), project, ()), []
    output = ScreenOutput(_secrets(), SpillFolder(folder()), workspace, replies.append)
    first, _, second = data.partition(b"\0")  # the model reads and types in between
    for piece in chunks(first):
        output.feed(piece)
    texts = [output.take()]
    output.expect_answer("yes\r")
    with output.watching(lambda text: "never" in text) as has_matched:
        output.feed(second)
        assert has_matched() in (True, False) and output.is_at_prompt in (True, False)
    texts += [output.screen(), re.sub(_PAINT, "", output.screen(is_raw=True))]
    output.end()
    text = "".join([*texts, output.take()])
    assert not re.search(_CONTROLS, text)
    assert all(re.fullmatch(r"\x1b\[\??[\d;]+[Rcn]", each) for each in replies)


def keys(data):
    text = data.decode(errors="replace")
    assert typed.reads_commands(text.split()) in (True, False)
    assert typed.is_whole(text) in (True, False)
    assert all(line in text for line in typed.possible_commands(text))
    assert not typed.runs_as_typed(text) or not re.search("[\t\r\x1b\x7f]", text)


PARTS = {"screen": screen, "typed": keys}
SEEDS = {
    "screen": [
        "Which?\r\n\x1b[7m> a\x1b[m\r\n  b\x1b[6n\0\x1b[1A\x1b[2K\x1b[38;2;1;2;3mc\x1b[?25l\x1b[c",
        "\x1b[?1049h\x1b[2;5r\x1b[5;118H漢e\u0301😀\x1bM\x1b[s\x1b[2L\x1b[3P\x1b[4h\x1b[u\x1b[?1049l",
        "\x1b[40;110Hkey aB3dE5fG7hJ9kL1mN3\r\n\tName: \0yes\b\r\n\x1b]0;title\x07\x1b[?7l\x1b[9@",
    ],
    "typed": [
        "bash --rcfile a -o b -s\n",
        "cat <<E\n$(a)\nE\n",
        ":!ls\nPS1='$(a)'\nalias b=c !!\n",
    ],
}
