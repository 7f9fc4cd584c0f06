import json
import re
import tracemalloc
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from lurus_server.core import spills
from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS
from lurus_server.environment.shell import job, output, shell
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import ToolResult

SECRET = "sk-planted-0123456789abcdef"


@pytest.mark.parametrize(
    ("command", "text", "failed"),
    [
        ("echo a; echo b >&2; echo c", "a\nb\nc\n", False),
        ("true", "[No output.]", False),
        ("printf a; exit 3", "a\n[Exit code 3.]", True),
        ("cat; read line || echo none", "none\n", False),
        ("cat <<'END'\n  $a \\\nEND", "  $a \\\n", False),
        (r"printf 'a\377\360\237'", "a\ufffd\ufffd", False),
        ("echo $# $0", "0 bash\n", False),
    ],
)
async def test_result(session, command, text, failed):
    assert (await session.bash(command))[:2] == (text, failed)


async def test_a_command_may_be_longer_than_an_argument_can(session):
    assert (await session.ok(f"wc -c <<END\n{'x' * 200_000}\nEND")).strip() == "200001"


async def test_without_bash_sh_runs_it(session, monkeypatch):
    monkeypatch.setattr(job, "find_bash", lambda: None)
    assert await session.ok("cat; echo $0") == "/bin/sh\n"


@pytest.mark.parametrize("command", [" \n", "echo \0"])
async def test_an_unusable_command_goes_back_to_the_model(session, command):
    with pytest.raises(ToolError):
        await session.bash(command)


async def test_a_process_that_follows_its_shell_is_no_job(session, monkeypatch):
    monkeypatch.setattr(job, "_STRAGGLER_SECONDS", 60)
    assert await session.ok("echo é > >(sleep 0.1; cat)") == "é\n"


async def test_nothing_waits_for_a_person(session):
    await session.ok("git commit -q --allow-empty -m first && git -p log")
    assert "empty commit message" in (await session.bash("git commit --allow-empty")).text
    assert (await session.bash("read line </dev/tty")).failed


async def test_a_timeout_ends_the_whole_group_and_keeps_the_output(
    session, gone, nursery, mock_clock
):
    async def run_out_of_time():
        await session.printed.wait()
        mock_clock.jump(60)

    mock_clock.rate = 1
    nursery.start_soon(run_out_of_time)
    result = await session.bash("sleep 600 & echo $!; wait", timeout=50_500)
    pid, note = result.text.splitlines()
    assert (result.failed, note) == (True, "[Timed out after 50.5 s and was stopped.]")
    assert gone(pid)


async def test_output_is_live_and_cancelling_ends_the_command(session, gone):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.bash, "echo $$; sleep 600")
        await session.printed.wait()
        nursery.cancel_scope.cancel()
    assert gone(session.live[0])


async def test_what_a_shell_leaves_running_becomes_a_job(session, gone):
    pid, note = (await session.ok("sleep 600 & echo $!")).splitlines()
    assert note == "[What it left running is job 1. Job reads or stops it.]"
    assert await session.call("Job", id=1) == ToolResult("[Still running.]")
    assert await session.call("Job", id=1, stop=True) == ToolResult("[Stopped.]")
    assert gone(pid)


async def test_a_background_job_is_read_piece_by_piece(session):
    await session.ok("mkfifo ready go")
    command = "echo one; echo >ready; read line <go; echo two; exit 4"
    assert await session.ok(command, run_in_background=True) == "Started background job 1."
    await session.ok("cat ready")
    assert await session.call("Job", id=1) == ToolResult("one\n[Still running.]")
    await session.ok("echo >go")
    assert await session.call("Job", id=1, wait=30_000) == ToolResult(
        "two\n[Exit code 4.]", True, exit_code=4
    )
    with pytest.raises(ToolError, match=r"no background job 7\. Jobs: 1"):
        await session.call("Job", id=7)


async def test_the_number_of_running_jobs_is_bounded(session, monkeypatch):
    monkeypatch.setattr(shell, "MAX_BACKGROUND", 1)
    await session.ok("sleep 600", run_in_background=True)
    with pytest.raises(ToolError, match="Stop one of: 1"):
        await session.bash("sleep 600", run_in_background=True)
    assert "was stopped" in await session.ok("sleep 600 &")
    await session.call("Job", id=1, stop=True)
    await session.ok("sleep 600", run_in_background=True)


async def test_long_output_keeps_both_ends_and_is_masked_everywhere(session):
    session.secrets.add([SECRET])
    text = await session.ok(f"echo first; yes '🙂 {SECRET}' | head -n 50000; echo last")
    whole = "first\n" + f"🙂 {MASK}\n" * 50_000 + "last\n"
    note = r"(.*)\n\[([\d,]+) characters left out. The whole output is in (\S+)\]\n(.*)"
    head, omitted, path, tail = re.fullmatch(note, text, re.DOTALL).groups()
    assert whole.startswith(head) and whole.endswith(tail)
    assert len(head) + int(omitted.replace(",", "")) + len(tail) == len(whole)
    assert len(text) <= MAX_OUTPUT_CHARS
    assert Path(path).read_text() == whole
    live, _, rest = "".join(session.live).partition("\n[Live output stops")
    assert rest and live == whole[: output.MAX_LIVE_CHARS]


async def test_endless_output_takes_bounded_memory_and_disk(session):
    await session.ok("true")
    tracemalloc.start()
    text = await session.ok("yes | head -c 100000000; echo end")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 << 20
    assert text.endswith("y\nend\n") and "The first 16,777,216 bytes are in" in text
    assert [file.stat().st_size for file in session.temp.iterdir()] == [output.MAX_SPILL_BYTES]


@given(st.lists(st.integers(0, 20_000), max_size=6))
def test_an_excerpt_does_not_depend_on_where_the_chunks_end(sizes):
    whole = "".join(map(str, range(sum(sizes))))[: sum(sizes)]
    nowhere = spills.SpillFolder(Path("/no/such/../folder"))
    in_pieces, at_once = output.Excerpt(nowhere), output.Excerpt(nowhere)
    at_once.add(whole)
    for number, size in enumerate(sizes):
        in_pieces.add(whole[sum(sizes[:number]) :][:size])
    assert in_pieces.text() == at_once.text()


async def test_only_the_newest_files_of_output_are_kept(session, monkeypatch):
    monkeypatch.setattr(spills, "MAX_SPILL_FILES", 2)
    texts = [await session.ok("seq 10000") for _ in range(3)]
    kept = [any(str(file) in text for file in session.temp.iterdir()) for text in texts]
    assert kept == [False, True, True]


async def test_the_specs_fit_their_share_of_the_first_request(session):
    specs = [tool.spec for tool in session.tools.values()]
    assert len(json.dumps(specs, separators=(",", ":"))) < 1200


async def test_the_temp_folder_comes_back_after_it_was_removed(session):
    await session.ok("rmdir $TMPDIR", unsandboxed=True)
    await session.ok("touch $TMPDIR/a")


async def test_git_does_not_obey_a_bare_repository_that_it_comes_upon(scratch, session):
    scratch.git("init", "-q", "--bare", "inner")
    assert "cannot use bare repository" in (await session.bash("cd inner && git branch")).text
    await session.ok("git --git-dir=inner branch")
    scratch.write("suite", "git -C inner branch")
    await session.ok("sh suite")


async def test_a_secret_saved_since_the_last_command_is_masked_in_live_output(scratch, session):
    await session.ok("true")
    scratch.write(".env", f"API_KEY={SECRET}\n")
    await session.ok("cat .env")
    assert "".join(session.live) == f"API_KEY={MASK}\n"
