import os

import pytest

from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.model_server import Call, Reply


def test_an_edit_needs_no_read_and_changes_nothing_else(scratch, tools):
    path = scratch.write("run.sh", b"# caf\xe9\r\necho 1\r\nexit")
    path.chmod(0o751)
    os.symlink("run.sh", scratch.project / "link")
    end = tools.call("Edit", file_path="link", old_string="echo 1\n", new_string="echo 2\nls\n")
    assert end["output"] == "Edited run.sh at line 2."
    assert "-echo 1\r\n+echo 2\r\n+ls\r\n" in end["diff"]
    assert path.read_bytes() == b"# caf\xe9\r\necho 2\r\nls\r\nexit"
    assert path.stat().st_mode & 0o777 == 0o751
    assert (scratch.project / "link").is_symlink()
    assert sorted(os.listdir(scratch.project)) == [".git", "link", "run.sh"]


def test_ambiguity_and_replace_all(scratch, tools):
    path = scratch.write("f", "x\ny\nx\n")
    change = {"file_path": "f", "old_string": "x", "new_string": "z"}
    assert "2 places, at lines 1, 3" in tools.error("Edit", **change)
    assert tools.ok("Edit", **change, replace_all=True) == "Edited f in 2 places, at lines 1, 3."
    assert path.read_text() == "z\ny\nz\n"


def test_write_creates_folders_and_keeps_an_old_files_form(scratch, tools):
    assert tools.ok("Write", file_path="a/b/c", content="1\r\n") == "Created a/b/c."
    assert (scratch.project / "a/b/c").read_bytes() == b"1\r\n"
    assert (scratch.project / "a/b/c").stat().st_mode == scratch.write("d", "").stat().st_mode
    tools.ok("Write", file_path="a/b/c", content="2\n")
    assert (scratch.project / "a/b/c").read_bytes() == b"2\r\n"


def test_write_never_replaces_what_the_model_has_not_seen(scratch, tools):
    for filler in ("", "filler\n" * 50_000):
        name = f"f{len(filler)}"
        path = scratch.write(name, f"one\n{filler}")
        assert "have not read" in tools.error("Write", file_path=name, content="mine\n")
        tools.ok("Read", file_path=name, limit=1)
        path.write_text(f"one\ntheirs\n{filler}")
        assert "has changed" in tools.ok("Edit", file_path=name, old_string="one", new_string="1")
        assert "has changed" in tools.error("Write", file_path=name, content="mine\n")
        assert path.read_text() == f"1\ntheirs\n{filler}"
        tools.ok("Read", file_path=name, limit=1)
        tools.ok("Edit", file_path=name, old_string="1", new_string="2")
        assert "only a part" in tools.error("Write", file_path=name, content="mine\n")
    tools.ok("Read", file_path="f0")
    tools.ok("Edit", file_path="f0", old_string="2", new_string="3")
    tools.ok("Write", file_path="f0", content="mine\n")
    assert (scratch.project / "f0").read_text() == "mine\n"


def test_a_file_that_changes_during_approval_is_left_alone(scratch, tools):
    path = scratch.write("f", "a\n")

    def meddle(request):
        path.write_text("a\nb\n")
        return "allow_once"

    said = tools.error("Edit", approve=meddle, file_path="f", old_string="a", new_string="z")
    assert "changed while the approval" in said
    assert path.read_text() == "a\nb\n"


def test_stand_ins_never_replace_the_real_thing(secret, scratch, tools):
    config = scratch.write("config.py", f"key = '{secret}'\nport = 1\n")
    assert MASK in tools.ok("Read", file_path="config.py")
    assert MASK in tools.error("Write", file_path="config.py", content=f"key = '{MASK}'\n")
    assert MASK in tools.error("Edit", file_path="config.py", old_string=MASK, new_string="x")
    tools.ok("Edit", file_path="config.py", old_string="port = 1", new_string="port = 2")
    assert config.read_text() == f"key = '{secret}'\nport = 2\n"

    latin = scratch.write("latin", b"caf\xe9\nb\n")
    for new in ("\ufffd", "é"):
        assert "not UTF-8" in tools.error("Edit", file_path="latin", old_string="b", new_string=new)
    assert latin.read_bytes() == b"caf\xe9\nb\n"


def test_a_denied_edit_tells_nothing_of_a_secret_or_outside_file(secret, scratch, tools):
    scratch.write(scratch.home / "notes", secret)
    for path in (".env", "~/notes"):
        right, wrong = (
            tools.call("Edit", approve="deny", file_path=path, old_string=guess, new_string="x")
            for guess in (secret[:6], "wrong")
        )
        assert right["status"] == wrong["status"] == "denied"
        assert right["output"] == wrong["output"]


def test_refusals_leave_everything_as_it_was(scratch, tools):
    scratch.write("locked", "a").chmod(0o444)
    scratch.write("text", "a")
    scratch.write("binary", b"a\0")
    scratch.write("folder/x", "")
    os.mkfifo(scratch.project / "fifo")
    os.truncate(scratch.write("huge", ""), 65 << 20)
    for name, old, message in [
        ("locked", "a", "read-only"),
        ("binary", "a", "binary"),
        ("folder", "a", "a folder"),
        ("fifo", "a", "pipe"),
        ("huge", "a", "over 64 MiB"),
        ("texts", "a", "Did you mean text?"),
        ("text", "", "old_string is empty"),
        ("new/", "", "ends in a slash"),
    ]:
        assert message in tools.error("Edit", file_path=name, old_string=old, new_string="b")
    assert "as it is" in tools.error("Edit", file_path="text", old_string="a", new_string="a")
    assert [(scratch.project / name).read_text() for name in ("locked", "text")] == ["a", "a"]


def test_sessions_that_edit_one_file_lose_nothing(scratch, model):
    names = [f"{session}{n}" for session in "abc" for n in range(8)]
    filler = "filler\n" * 100_000
    path = scratch.write("f", "".join(f"old-{name}\n" for name in names) + filler)
    scratch.settings(permissions={"allow": ["Edit(f)"]})

    def script(request):
        mine = [name for name in names if name[0] == request.user_texts[-1][-1]]
        edits = [{"old_string": f"old-{name}", "new_string": f"new-{name}"} for name in mine]
        calls = [Call("Edit", {"file_path": "f", **edit}) for edit in edits]
        return "done" if request.tool_results else Reply(calls=calls)

    model.script = script
    daemon = scratch.daemon()
    sessions = {letter: daemon.request("session_start")["sessionId"] for letter in "abc"}
    for letter, session in sessions.items():
        daemon.send("prompt", text=letter, sessionId=session)
    for _ in sessions:
        daemon.until("done")
    assert {end["status"] for end in of_kind(daemon.events, "tool_use_end")} == {"success"}
    assert path.read_text() == "".join(f"new-{name}\n" for name in names) + filler


def test_a_file_that_looks_empty_can_be_filled(scratch, tools):
    path = scratch.write("new.txt", b"\xef\xbb\xbf\r\n")
    tools.ok("Edit", file_path="new.txt", old_string="", new_string="a\nb\n")
    assert path.read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"
    assert "keeps its line endings" in tools.ok("Write", file_path="new.txt", content="a\nb\n")


def test_a_file_keeps_its_encoding_or_the_call_is_refused(scratch, tools):
    # The first two characters are valid UTF-8 in GBK.
    contents = {"gbk": "一值 中文\nb\n", "utf-16": "b\n", "latin-1": "café\nb\n"}
    for encoding, text in contents.items():
        path = scratch.write(encoding, text.encode(encoding))
        tools.call("Read", file_path=encoding)
        assert "UTF-" in tools.error("Edit", file_path=encoding, old_string="b", new_string="新")
        assert "UTF-" in tools.error("Write", file_path=encoding, content="é\n")
        assert path.read_bytes() == text.encode(encoding)
    tools.ok("Edit", file_path="gbk", old_string="b", new_string="c")
    assert (scratch.project / "gbk").read_bytes() == "一值 中文\nc\n".encode("gbk")


def test_hard_links_are_kept_but_for_a_package_store_or_a_protected_file(scratch, tools):
    first, store = scratch.write("first", "one two"), scratch.write(scratch.home / "store", "one")
    os.link(first, scratch.project / "second")
    for old, new in [("one", "a longer one"), ("a longer one ", "")]:
        assert "hard links" in tools.ok("Edit", file_path="second", old_string=old, new_string=new)
    assert first.read_text() == "two"

    os.link(store, scratch.write("node_modules/x", "").with_name("a.js"))
    assert "a copy" in tools.ok(
        "Edit", file_path="node_modules/a.js", old_string="o", new_string=""
    )
    assert store.read_text() == "one"

    hook = scratch.write(".git/hooks/pre-commit", "one")
    os.link(hook, scratch.project / "hook")
    assert "protected" in tools.error("Edit", file_path="hook", old_string="one", new_string="x")
    assert hook.read_text() == "one"


def test_extended_attributes_are_kept(scratch, tools):
    path = scratch.write("tagged", "one")
    try:
        os.setxattr(path, "user.colour", b"red")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    tools.ok("Edit", file_path="tagged", old_string="one", new_string="two")
    assert (path.read_text(), os.getxattr(path, "user.colour")) == ("two", b"red")


def test_the_placeholder_is_not_written_to_a_new_file(scratch, tools):
    assert "stands for" in tools.error("Write", file_path="a.py", content="import [masked secret]")
    assert not (scratch.project / "a.py").exists()


def test_a_write_cannot_rest_on_a_read_of_the_same_turn(scratch, model):
    path = scratch.write("a.json", '{"host": "h", "timeout": 30}')
    write = Call("Write", {"file_path": "a.json", "content": '{"timeout": 60}'})
    model.play(Reply(calls=[Call("Read", {"file_path": "a.json"}), write]), "Done.", write, "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")
    assert "host" in path.read_text()
    daemon.prompt("Now you have seen it.", approve="allow_once")
    assert path.read_text() == '{"timeout": 60}'
