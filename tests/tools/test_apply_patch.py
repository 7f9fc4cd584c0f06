import json
import os
import subprocess

import pytest

from lurus_server.core.errors import ToolError
from lurus_server.tools.editing.hunks import apply_hunks
from lurus_server.tools.editing.patch_format import parse_patch
from support.caseless import caseless_project
from support.daemon import of_kind
from support.model_server import Call

GPT = ("--model", "openai-chat/gpt-5.2")
MANY = """\
*** Add File: new/empty.txt
*** Add File: new/n.txt
+fresh
*** Update File: a.txt
@@
-a
+A
*** Update File: run.sh
*** Move to: bin/run.sh
 #!/bin/sh
+true
*** Delete File: old.txt"""
BEFORE = {"a.txt": "a\r\n", "run.sh": "#!/bin/sh\n", "old.txt": "old\n"}
AFTER = {
    "a.txt": "A\r\n",
    "bin/run.sh": "#!/bin/sh\ntrue\n",
    "new/empty.txt": "",
    "new/n.txt": "fresh\n",
}


def whole(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def tree(scratch):
    paths = (path.relative_to(scratch.project) for path in scratch.project.rglob("*"))
    files = [p for p in paths if (scratch.project / p).is_file() and p.parts[0] != ".git"]
    return {str(path): (scratch.project / path).read_bytes().decode() for path in files}


@pytest.fixture
def patch(scratch, model):
    for name, text in BEFORE.items():
        scratch.write(name, text.encode())

    def send(body, *flags, daemon=None, approve="allow_once"):
        model.play(Call("apply_patch", {"input": whole(body)}), "done")
        events = (daemon or scratch.daemon(*GPT, *flags)).prompt("go", approve=approve)
        return of_kind(events, "tool_use_end")[0], events

    return send


@pytest.mark.parametrize(
    ("text", "hunks", "expected"),
    [
        ("a\nx\nb\nx\n", "@@ b\n-x\n+y", "a\nx\nb\ny\n"),
        ("A\n f\n x\nB\n f\n x\n", "@@ B\n@@ f\n- x\n+ y", "A\n f\n x\nB\n f\n y\n"),
        ("x\nx\n", "-x\n+1\n@@\n-x\n+2", "1\n2\n"),
        ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
        ("a\nb\n", "@@\n+c", "a\nb\nc\n"),
        ("a\nb\n", "@@ a\n+c", "a\nc\nb\n"),
        ("f\nx\ny\n", "@@ f\n f\n-x\n@@ f\n-y", "f\n"),
        ("a\n\nb\n", " a\n\n-b\n+c\n", "a\n\nc\n"),
        ("\ufeffa\r\nb\nc\r\nd", " a\n b\n+n\n c\n-d\n+e", "\ufeffa\r\nb\nn\r\nc\r\ne"),
        (
            "\u201cq\u201d  \n\u201cr\u201d 1\n",
            ' "q"\n-"r" 1\n+"r" 2',
            "\u201cq\u201d  \n\u201cr\u201d 2\n",
        ),
        ("\tif a:\n\t\tb\n", " if a:\n-  b\n+\t\tc", "\tif a:\n\t\tc\n"),
        ("*** Delete File: g\nb\n", " *** Delete File: g\n-b", "*** Delete File: g\n"),
        ("", "+a", "a\n"),
    ],
)
def test_hunks(text, hunks, expected):
    [section] = parse_patch(whole(f"*** Update File: f\n{hunks}"))
    assert apply_hunks(text, section.hunks)[0] == expected


def test_a_hunk_that_fits_twice_is_refused_unless_it_follows_another():
    [alone] = parse_patch("<<'EOF'\n" + whole("*** Update File: f\n-x") + "EOF")
    with pytest.raises(ToolError, match="fits at lines 2 and 3"):
        apply_hunks("a\nx\nx\n", alone.hunks)
    [second] = parse_patch(whole("*** Update File: f\n-a\n@@\n-x"))
    doubt = "Hunk 2 went to line 2; line 4 fits too."
    assert apply_hunks("a\nx\ny\nx\n", second.hunks) == ("y\nx\n", [doubt])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("*** Begin Patch\n*** Add File: a\n+cut off", "Send it whole"),
        (whole(""), "1 to 200 files"),
        (whole("--- a/f\n+++ b/f"), "Line 2"),
        (whole("*** Add File: a\n+a\nb"), "Line 4 .* after a \\+"),
        (whole("*** Update File: a\n@@"), "has no lines"),
        (whole("*** Update File: a\n-a\n*** End of File\n+b"), "Line 5"),
        (whole("*** Delete File: "), "with a path"),
    ],
)
def test_a_bad_patch_names_its_fault(text, problem):
    with pytest.raises(ToolError, match=problem):
        parse_patch(text)


@pytest.mark.parametrize(
    ("flags", "offered"),
    [
        (GPT, ["apply_patch"]),
        ((*GPT, "--tools", "apply_patch"), ["apply_patch"]),
        ((*GPT, "--mode", "ask"), []),
        ((*GPT, "--deny", "apply_patch"), ["Write", "Edit"]),
        ((*GPT, "--deny", "Write"), ["Edit"]),
        (("--model", "openai-chat/gpt-4o"), ["Write", "Edit"]),
    ],
)
def test_who_is_offered_it(scratch, model, flags, offered):
    scratch.daemon(*flags).prompt("go")
    assert [t for t in model.requests[0].tools if t in ("apply_patch", "Write", "Edit")] == offered


def test_many_files_are_approved_shown_and_rewound(scratch, patch):
    (scratch.project / "run.sh").chmod(0o700)
    daemon = scratch.daemon(*GPT)
    end, events = patch(MANY, daemon=daemon)
    assert tree(scratch) == AFTER and sorted(events[-1]["changedFiles"]) == sorted(BEFORE | AFTER)
    assert (scratch.project / "bin/run.sh").stat().st_mode & 0o777 == 0o700
    asked = of_kind(events, "approval_request")
    assert [each["summary"] for each in asked][2:] == [
        "Edit a.txt",
        "Move run.sh",
        "Write bin/run.sh",
        "Delete old.txt",
    ]
    assert end["edits"] == [{"path": each["path"], "diff": each["diff"]} for each in asked]
    [again] = of_kind(daemon.request("session_history")["events"], "tool_use_end")
    assert again["edits"] == end["edits"]
    daemon.request("rewind", promptNumber=1)
    assert tree(scratch) == BEFORE
    subprocess.run(["git", "apply"], input=end["diff"].encode(), cwd=scratch.project, check=True)
    assert tree(scratch) == AFTER


@pytest.mark.parametrize(
    ("last", "flags", "status", "problem"),
    [
        ("*** Update File: a.txt\n-A, nearly", (), "error", "hunk 1 were not found"),
        ("*** Delete File: absent", (), "error", "does not exist"),
        ("*** Add File: a.txt\n+x", (), "error", "a.txt exists"),
        ("*** Add File: k.lock\n+x", ("--deny", "Edit(*.lock)"), "denied", "Edit(*.lock)"),
    ],
)
def test_one_bad_file_stops_all_before_any_question(scratch, patch, last, flags, status, problem):
    end, events = patch(f"{MANY}\n{last}", *flags)
    assert end["status"] == status and problem in end["output"]
    assert tree(scratch) == BEFORE and not of_kind(events, "approval_request")


def test_a_refusal_or_a_users_edit_during_the_questions_stops_all(scratch, model, patch):
    daemon = scratch.daemon(*GPT)
    for decision, problem in (("deny", "Denied"), ("allow_once", "changed while the approval")):
        body = "*** Update File: a.txt\n+b\n*** Delete File: old.txt"
        model.play(Call("apply_patch", {"input": whole(body)}), "done")
        daemon.send("prompt", text="go")
        daemon.answer(daemon.next("approval_request"), "allow_once")
        second = daemon.next("approval_request")
        scratch.write("a.txt", f"the user's {decision}\n")
        daemon.answer(second, decision)
        assert problem in of_kind(daemon.until("done"), "tool_use_end")[0]["output"]
        assert tree(scratch) == BEFORE | {"a.txt": f"the user's {decision}\n"}


def test_a_write_that_fails_takes_the_others_back(scratch, patch):
    end, events = patch(f"{MANY}\n*** Add File: new/n.txt/below\n+x")
    assert end["status"] == "error" and "No file was changed" in end["output"]
    assert tree(scratch) == BEFORE and not (scratch.project / "new").exists()
    assert events[-1]["changedFiles"] == []


def test_hooks_for_edit_and_write_see_each_file(scratch, patch):
    log = scratch.home / "log"
    hook = {"type": "command", "command": f"cat >> {log}; echo >> {log}"}
    events = ("PreToolUse", "PostToolUse")
    scratch.settings(hooks={name: [{"matcher": "Edit|Write", "hooks": [hook]}] for name in events})
    patch("*** Add File: n\n+x\n*** Update File: a.txt\n-a\n+b")
    seen = [json.loads(line) for line in log.read_text().split("\n") if line]
    assert [(s["hook_event_name"], s["tool_name"], s["tool_input"]["file_path"]) for s in seen] == [
        (event, tool, str(scratch.project / name))
        for event in events
        for tool, name in (("Write", "n"), ("Edit", "a.txt"))
    ]
    assert (seen[0]["tool_input"]["content"], seen[1]["tool_input"]["new_string"]) == ("x\n", "b")


def test_links_secrets_and_unread_files_are_safe(secret, scratch, patch):
    os.symlink("a.txt", scratch.project / "link")
    before, daemon = tree(scratch), scratch.daemon(*GPT)
    for body, problem in [
        ("*** Delete File: link", "is a link"),
        ("*** Update File: link\n+1\n*** Update File: a.txt\n+2", "two ways"),
        ("*** Update File: .env\n*** Move to: open.txt", "may not be read"),
        ("*** Update File: a.txt\n*** Move to: old.txt", "old.txt exists"),
        ("*** Add File: a.txt\n+x", "you have not read it"),
        ("*** Update File: a.txt\n+[masked secret]", "only stands for"),
    ]:
        assert problem in patch(body, daemon=daemon)[0]["output"]
        assert tree(scratch) == before
    end, _ = patch("*** Delete File: a.txt\n*** Add File: a.txt\n+x", daemon=daemon)
    assert tree(scratch)["a.txt"] == "x\r\n" and "edits" not in end


def test_a_patch_sent_to_the_shell_is_pointed_to_the_tool(scratch, tools):
    text = whole("*** Add File: n\n+x")
    for start in ("apply_patch <<'EOF'", "cd . && applypatch<<EOF", "cat <<EOF | apply_patch"):
        assert "apply_patch tool" in tools.error("Bash", command=f"{start}\n{text}EOF")
    tools.ok("Bash", command=f"cat > notes <<'END'\napply_patch <<'EOF'\n{text}EOF\nEND")
    assert list(tree(scratch)) == ["notes"]


def test_a_move_may_change_only_the_case(scratch, patch):
    move = "*** Update File: a.txt\n*** Move to: A.txt\n-a\n+b"
    with caseless_project(scratch):
        daemon = scratch.daemon(*GPT)
        end, _ = patch(f"{move}\n*** Add File: n\n+x\n*** Add File: n/below\n+x", daemon=daemon)
        assert "No file was changed" in end["output"] and tree(scratch) == BEFORE
        end, events = patch(move, daemon=daemon)
        assert end["output"] == "Moved a.txt to A.txt."
        assert tree(scratch) == {"A.txt": "b\r\n", "run.sh": "#!/bin/sh\n", "old.txt": "old\n"}
        assert sorted(events[-1]["changedFiles"]) == ["A.txt", "a.txt"]
        daemon.request("rewind", promptNumber=2)
        assert tree(scratch) == BEFORE
