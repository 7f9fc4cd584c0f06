import os
import shutil

import orjson

from lurus_server.secrets.masking import MASK
from lurus_server.tools.file_tools import Edit, Glob, Grep, Read, Write
from support.platforms import needs_any_bytes_in_names

TREE = """
    .github/ci.yml a.py app/[id]/page.tsx app/i/page.tsx lib/c.ts src/b.py src/deep/tests/t.py
    built/x.py debug.log
"""


def test_glob_patterns(scratch, tools):
    for name in TREE.split():
        scratch.write(name, "")
    scratch.write(".gitignore", "built/\n*.log\n")
    visible = sorted({".gitignore", *TREE.split()} - {"built/x.py", "debug.log"})
    for pattern, expected in {
        "**/*": " ".join(visible),
        "*.py": "a.py src/b.py src/deep/tests/t.py",
        "./*.py": "a.py",
        "src/*.py": "src/b.py",
        "src/": "src/b.py src/deep/tests/t.py",
        "src/b.py": "src/b.py",
        "**/tests/*": "src/deep/tests/t.py",
        "{src,lib}/*.{py,ts}": "lib/c.ts src/b.py",
        "{src/*.ts,lib/*.py,lib/*.ts}": "lib/c.ts",
        "[ab].py": "a.py src/b.py",
        "app/[id]/*.tsx": "app/[id]/page.tsx app/i/page.tsx",
        "*.yml": ".github/ci.yml",
        "built/*.py": "built/x.py",
        "lib/../src/*.py": "src/b.py",
        f"{scratch.project}/lib/*": "lib/c.ts",
    }.items():
        assert tools.ok("Glob", pattern=pattern).split("\n") == expected.split(), pattern
    assert tools.ok("Glob", pattern="*.ts", path="lib") == "lib/c.ts"
    assert tools.ok("Glob", pattern="*.log").startswith("No files match")
    assert "Did you mean src?" in tools.error("Glob", pattern="srcs/*.py")
    assert "alternatives" in tools.error("Glob", pattern="{a,b}" * 30)
    shutil.rmtree(scratch.project / ".git")
    assert tools.ok("Glob", pattern="*").split("\n") == visible


def test_a_pattern_is_judged_by_where_it_leads(scratch, tools):
    scratch.write(scratch.home / "notes/private.txt", "word\n")
    os.symlink(scratch.home / "notes", scratch.project / "link")
    for pattern in ("../home/notes/*", f"{scratch.home}/notes/*", "~/notes/*", "link/*"):
        assert tools.call("Glob", approve="deny", pattern=pattern)["status"] == "denied"
        assert tools.call("Grep", approve="deny", pattern="w", glob=pattern)["status"] == "denied"
    for pattern in ("*/../../home/notes/*", "{../home,x}/notes/*"):
        assert "`..`" in tools.error("Glob", pattern=pattern)
    assert tools.ok("Grep", pattern="word").startswith("No matches")
    assert tools.ok("Glob", pattern="~/notes/*") == f"{scratch.home}/notes/private.txt"


def test_an_ignored_folder_is_searched_whole_when_it_is_named(scratch, tools):
    hidden = [".venv/lib/m.py", "node_modules/foo/dist/i.js", "out/o.txt"]
    for name in (*hidden, "a [b] {c}/dist/no.js", "a [b] {c}/yes.js"):
        scratch.write(name, "word\n")
    scratch.write(".venv/.gitignore", "*\n")
    scratch.write(".gitignore", b"\xef\xbb\xbfnode_modules\r\ndist  \r\nout/*\r\n")
    for _ in ("in a checkout", "outside one"):
        for name in (*hidden, "a [b] {c}/yes.js"):
            path = name.removesuffix("/dist/i.js").removesuffix(f"/{os.path.basename(name)}")
            assert tools.ok("Grep", pattern="word", path=path) == f"{name}\n1:word"
        assert tools.ok("Glob", pattern="*") == ".gitignore\na [b] {c}/yes.js"
        shutil.rmtree(scratch.project / ".git", ignore_errors=True)


def test_an_approved_path_shows_what_is_under_it(scratch, request):
    scratch.settings(permissions={"ask": ["Read(hr/**)"], "deny": ["Read(hr/pay.txt)"]})
    for name in ("hr/a.txt", "hr/pay.txt", "hr/.env", scratch.home / ".ssh/config"):
        scratch.write(name, "word\n")
    tools, config = request.getfixturevalue("tools"), f"{scratch.home}/.ssh/config"
    assert "need approval" in tools.ok("Grep", pattern="word")
    assert "need approval" in tools.ok("Glob", pattern="*")
    assert tools.call("Grep", approve="deny", pattern="word", path="hr")["status"] == "denied"
    assert tools.ok("Grep", pattern="word", path="hr") == "hr/a.txt\n1:word"
    assert tools.ok("Grep", pattern="word", path="hr/a.txt") == "hr/a.txt\n1:word"
    assert tools.ok("Glob", pattern="hr/*") == "hr/.env\nhr/a.txt"
    assert tools.ok("Read", file_path="hr") == ".env\na.txt\n[hidden]"
    assert tools.ok("Glob", pattern="~/.ssh/*") == config
    assert tools.ok("Grep", pattern="word", path="~/.ssh").startswith("No matches")
    assert tools.ok("Grep", pattern="word", path=config) == f"{config}\n1:word"


def test_grep_options(scratch, tools):
    scratch.write("b.py", b"\xef\xbb\xbfone\r\nTwo\r\nthree --x\r\n")
    scratch.write(".a/c.txt", b"two caf\xe9\ntwo\n")
    scratch.write("ignored.py", "two\n")
    scratch.write("binary", b"\0two\n")
    scratch.write(".gitignore", "ignored.py\n")
    scratch.write(".git/note", "two\n")
    for input_, expected in [
        ({"pattern": "two"}, ".a/c.txt\n1:two caf\ufffd\n2:two"),
        ({"pattern": "two", "-i": True, "glob": "*.py"}, "b.py\n2:Two"),
        ({"pattern": "wo", "glob": "!.a"}, "b.py\n2:Two"),
        ({"pattern": "^one$", "-C": 1}, "b.py\n1:one\n2-Two"),
        ({"pattern": "--x", "path": "b.py"}, "b.py\n3:three --x"),
        ({"pattern": r"one\s+T", "multiline": True}, "b.py\n1:one\n2:Two"),
        ({"pattern": "wo", "output_mode": "count"}, ".a/c.txt:2\nb.py:1"),
        ({"pattern": "wo", "output_mode": "files_with_matches"}, ".a/c.txt\nb.py"),
    ]:
        assert tools.ok("Grep", **input_) == expected
    assert "unclosed group" in tools.error("Grep", pattern="(")
    os.mkfifo(scratch.project / "fifo")
    assert "pipe" in tools.error("Grep", pattern="a", path="fifo")


@needs_any_bytes_in_names
def test_odd_file_names(scratch, tools):
    for name in ("-", "-e", "a:1:b", "caf\udce9", "new\nline", "é ü"):
        scratch.write(name, "word\n")
    shown = ["-", "-e", "a:1:b", '"caf\\351"', '"new\\012line"', "é ü"]
    assert tools.ok("Glob", pattern="*").split("\n") == shown
    assert tools.ok("Glob", pattern="a:*") == "a:1:b"
    assert tools.ok("Grep", pattern="word").split("\n\n") == [f"{name}\n1:word" for name in shown]


def test_output_is_bounded_and_says_so(scratch, tools):
    names = [f"d{n % 7}/{'long' * 15}{n:04}" for n in range(300)]
    for name in names:
        scratch.write(name, "word\n" * 3)
    *rows, note = tools.ok("Glob", pattern="*").split("\n")
    assert rows == sorted(names)[:200]
    assert "200 of 300 files" in note
    *rows, note = tools.ok("Grep", pattern="word").split("\n")
    found = [f"{name}\n1:word\n2:word\n3:word" for name in sorted(names)]
    assert "\n".join(rows) == "\n\n".join(found[:84]).removesuffix("\n2:word\n3:word")  # 250 rows
    assert "left out (files that match: over 200)" in note


def test_secret_files_have_no_effect_on_a_search(secret, scratch, tools):
    scratch.write("keys/id_rsa", "b3BlbnNzaC1rZXk API_TOKEN djEAAAAABG5vbmU\n")
    os.symlink(".env", scratch.project / "alias")
    for mode in ("content", "files_with_matches", "count"):
        for more in ({}, {"glob": ".env"}, {"path": "keys"}):
            right = tools.ok("Grep", pattern="API_TOKEN", output_mode=mode, **more)
            assert right == tools.ok("Grep", pattern="absent", output_mode=mode, **more)
    for path in (".env", "alias"):
        assert tools.call("Grep", approve="deny", pattern="API", path=path)["status"] == "denied"
    assert tools.ok("Grep", pattern="API", path=".env") == f".env\n1:API_TOKEN={MASK}"


def test_a_long_match_is_never_cut_inside_a_secret(secret, scratch, tools):
    scratch.write("long", "x" * 482 + secret + "y" * 100_000)
    assert tools.ok("Grep", pattern="xx") == f"long\n1:{'x' * 482}{MASK}y… [line cut]"


def test_the_specs_fit_their_share_of_a_request():
    assert len(orjson.dumps([tool.spec for tool in (Read, Write, Edit, Grep, Glob)])) < 2050


def test_the_options_that_models_know_from_ripgrep(scratch, tools):
    for name in ("a.py", "b.py", "a.rs"):
        scratch.write(name, "1\n2\nhit\n4\n5\n")

    def grep(**options):
        return tools.ok("Grep", pattern="hit", **options).split("\n")

    assert grep(type="rust", **{"-A": 1, "-n": True}) == ["a.rs", "3:hit", "4-4"]
    assert grep(type="rust", context=1, **{"-A": 0}) == ["a.rs", "2-2", "3:hit"]
    assert grep(type="py", glob="a.*", **{"-B": 1}) == ["a.py", "2-2", "3:hit"]
    *rows, note = grep(head_limit=1, offset=1)
    assert rows == ["a.rs", "3:hit"] and "offset=2" in note
    assert grep(head_limit=0, offset=1, output_mode="files_with_matches") == ["a.rs", "b.py"]
    assert "There are 3 rows" in tools.error("Grep", pattern="hit", offset=3)
    assert "unrecognized file type" in tools.error("Grep", pattern="hit", type="nonesuch")


def test_a_name_is_told_from_a_row_and_heads_each_page(scratch, tools):
    scratch.write("0", "\nhit\n\n")
    scratch.write("4:hit", "hit\n")
    scratch.write("password", "hit\n")
    rest = "\n\n4:hit\n1:hit\n\npassword\n1:hit"
    assert tools.ok("Grep", pattern="hit", **{"-C": 1}) == f"0\n1-\n2:hit\n3-{rest}"
    assert tools.ok("Grep", pattern="hit", offset=2, **{"-C": 1}) == f"0\n3-{rest}"
