import subprocess
import sys
import threading

from lurus_server.daemon.second_stage import MODULES
from support.model_server import Call, Reply
from support.processes import eventually


def imported(daemon):
    lines = daemon.stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}


def test_the_first_stage_lacks_the_second():
    code = "import sys, lurus_server.daemon.lifetime; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lurus_server.agent.loop" in modules
    assert not {*MODULES, "pydantic", "tree_sitter", "sqlite3"}.intersection(modules)


def test_a_cancel_does_not_wait_for_the_other_handlers(scratch):
    daemon = scratch.daemon(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert daemon.request("cancel")["type"] == "result"
    assert daemon.finish() == 0
    loaded = imported(daemon)
    assert "lurus_server.daemon.at_once" in loaded and "lurus_server.daemon.requests" not in loaded


def test_tool_calls_find_their_code_loaded_while_the_model_thought(scratch, model):
    scratch.write("a.txt", "old\n")
    answer = threading.Event()
    calls = [
        Call("Read", {"file_path": "a.txt"}),
        Call("Grep", {"pattern": "old"}),
        Call("Bash", {"command": "echo more > b.txt"}),
        Call("Edit", {"file_path": "a.txt", "old_string": "old", "new_string": "new"}),
    ]

    def slow(request):
        answer.wait()
        return Reply(calls=calls)

    model.play(slow, "Done.")
    daemon = scratch.daemon("--approvals", "sandboxed", env={"PYTHONPROFILEIMPORTTIME": "1"})
    daemon.send("prompt", text="Work.")
    try:
        assert eventually(lambda: imported(daemon).issuperset(MODULES))
        before_calls = imported(daemon)
    finally:
        answer.set()
    assert daemon.until("done")[-1]["changedFiles"] == ["b.txt", "a.txt"]
    assert {name for name in imported(daemon) - before_calls if "lurus" in name} == set()
