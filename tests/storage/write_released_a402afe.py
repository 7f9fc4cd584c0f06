"""Write `released/a402afe/` with a lurus of that commit. The files are kept, never written anew.

PYTHONPATH=THAT_CHECKOUT/tests python tests/storage/write_released_a402afe.py PATH_OF_THAT_LURUS
"""

import shutil
import sys
from pathlib import Path

from support import scratch as users
from support.model_server import Call, ModelServer, Reply

FOLDER = Path("/tmp/lurus-released")
PRICES = {"input": 2, "output": 10}
# Stands for a power cut in a rewind: the daemon and the guard that would recover for it both end.
POWER_CUT = """
import gc, os, subprocess, sys
def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/second.txt"):
        for each in gc.get_objects():
            if isinstance(each, subprocess.Popen):
                each.kill()
        os._exit(9)
sys.addaudithook(die)
"""


def bash(command):
    return Call("Bash", {"command": command})


def write(name, content):
    return Call("Write", {"file_path": name, "content": content})


def prompt(daemon, model, text, *calls, answer):
    model.play(*calls, Reply(answer, usage=(1000, 100)))
    assert daemon.prompt(text, approve="allow_once")[-1]["status"] == "success"


def request(daemon, name, **fields):
    result = daemon.request(name, **fields)
    assert result["type"] == "result", result
    return result


def converse(user, model):
    user.settings(providers={"openai-chat": {"prices": PRICES}})
    user.write("sum.txt", "a - b\n")
    user.write("old.txt", "to be deleted\n")
    user.write("run.sh", "echo run\n")
    user.write(FOLDER / "other/AGENTS.md", "Use tabs.\n")
    user.git("add", ".")
    user.git("commit", "-qm", "first")
    daemon = user.daemon()

    read = Call("Read", {"file_path": "sum.txt"})
    edit = Call("Edit", {"file_path": "sum.txt", "old_string": "-", "new_string": "+"})
    prompt(
        daemon, model, "Fix the sum", read, edit, write("notes.txt", "naïve ✓\n"), answer="Fixed."
    )
    command = "mkdir out; echo built > out/built.txt; rm old.txt; chmod +x run.sh"
    prompt(daemon, model, "Build it", bash(command), answer="Built.")
    assert len(request(daemon, "rewind", promptNumber=2)["restored"]) == 3
    assert len(request(daemon, "rewind", undo=True)["restored"]) == 3
    model.play(Reply("SUMMARY: the sum was fixed and built.", usage=(1000, 100)))
    request(daemon, "compact")

    request(daemon, "session_rename", title="The sum")
    request(daemon, "permissions", add={"deny": ["Edit(/frozen/**)"]})
    request(daemon, "dir_add", path="../other")
    prompt(daemon, model, "Take a wrong turn", bash("echo wrong > sum.txt"), answer="Went wrong.")
    assert request(daemon, "rewind", promptNumber=3)["restored"] == ["sum.txt"]
    prompt(
        daemon, model, "Write next door", write("../other/beside.txt", "beside\n"), answer="Wrote."
    )
    long = [bash(f"seq {start} {start + 2200}") for start in (10000, 20000, 30000)]
    short = [bash(f"echo {number}") for number in range(18)]
    prompt(daemon, model, "Count", *long, *short, answer="Counted.")
    assert "cleared: Recall 1" in model.requests[-1].tool_results[1]
    assert daemon.finish() == 0


def lose_power_in_a_rewind(user, model):
    names = ("first.txt", "second.txt")
    for name in names:
        user.write(name, "old\n")
    cut = user.write(FOLDER / "cut/sitecustomize.py", POWER_CUT)
    daemon = user.daemon(env={"PYTHONPATH": str(cut.parent)})
    prompt(daemon, model, "Renew both", bash("echo new | tee first.txt second.txt"), answer="New.")
    daemon.send("rewind", promptNumber=1)
    assert daemon.wait() == 9
    assert [(user.project / name).read_text() for name in names] == ["old\n", "new\n"]


if __name__ == "__main__":
    users.LURUS = sys.argv[1]
    FOLDER.mkdir()
    try:
        with ModelServer() as model:
            user = users.Scratch(FOLDER, model.base_url)
            try:
                converse(user, model)
                lose_power_in_a_rewind(user, model)
            finally:
                user.close()
        target = Path(__file__).with_name("released") / "a402afe"
        ignored = shutil.ignore_patterns(".git", "cache", "*.lock")
        for source in (user.state, user.project, FOLDER / "other"):
            name = "state" if source == user.state else source.name
            shutil.copytree(source, target / name, ignore=ignored)
    finally:
        shutil.rmtree(FOLDER)
