"""Commands that the policy judges to only read, and what happens if they write."""

import pytest

from support.changes import bash, changed
from support.daemon import of_kind


def test_options_that_make_a_reader_write_work_and_are_recorded(scratch, model):
    scratch.write("in", "b\na\n")
    commands = [
        "sort -o 1 in", "sort --out=2 in", "uniq in 3", "sed -n 'w 4' in", "cat in | tee 5",
        "awk '{print > \"6\"}' in", "find in -fprint 7", "git diff --output=8", ": <> 9",
        "git status --short && git diff && cat <<< x && sort in > $TMPDIR/x",
    ]  # fmt: skip
    model.play(*map(bash, commands), "done")
    daemon = scratch.daemon()
    assert changed(daemon) == list("123456789")
    assert {end["status"] for end in of_kind(daemon.events, "tool_use_end")} == {"success"}


@pytest.mark.parametrize(
    "flags", ["--sandbox off", "--sandbox external", "--sandbox off --mode ask"]
)
def test_with_no_sandbox_their_writes_are_recorded(scratch, model, flags):
    scratch.write(scratch.folder / "bin/tac", "#!/bin/sh\necho x > cache\n").chmod(0o755)
    path = f"{scratch.folder}/bin:{scratch.environment({})['PATH']}"
    model.play(bash("tac /dev/null"), "done")
    assert changed(scratch.daemon(*flags.split(), env={"PATH": path})) == ["cache"]


def test_what_a_hooks_script_writes_before_them_is_recorded(scratch, model):
    hook = {"type": "command", "command": "echo 'touch cache' > $CLAUDE_ENV_FILE"}
    scratch.settings(hooks={"SessionStart": [{"hooks": [hook]}]})
    model.play(bash("ls"), "done")
    assert changed(scratch.daemon()) == ["cache"]
