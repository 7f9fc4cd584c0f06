"""What the daemon gives a review, and what the model then reads."""

import json
import os

import pytest

from lurus_server.secrets.masking import MASK
from support.platforms import needs_any_bytes_in_names
from support.review import AFTER, BEFORE, answer, commit, finding, shown


@pytest.fixture
def review(scratch, model):
    def run(*flags, **options):
        """The diff that the model was shown, and the report."""
        finished = scratch.run("review", "-o", "json", *flags, **options)
        assert finished.returncode == 0, finished.stderr
        return shown(model.requests[-1]), json.loads(finished.stdout)

    model.script = answer()
    return run


def changed(rows):
    return [row for row in rows if row[1] != " "]


def repository(scratch):
    return {p: p.read_bytes() for p in (scratch.project / ".git").rglob("*") if p.is_file()}


def test_the_uncommitted_change_of_every_kind(scratch, model, review):
    files = {"a.txt": BEFORE, "gone.txt": "x\ny\n", "old.txt": "kept\n" * 30, "run.sh": "r\n"}
    commit(scratch, files | {"link": "was\n", "folder": "file\n", ".gitignore": "*.log\n"})
    scratch.git("config", "core.splitIndex", "true")
    scratch.write("staged.txt", "first\n")
    scratch.git("add", "staged.txt")
    for name in ("gone.txt", "link", "folder"):
        (scratch.project / name).unlink()
    (scratch.project / "old.txt").rename(scratch.project / "new.txt")
    (scratch.project / "link").symlink_to("a.txt")
    (scratch.project / "run.sh").chmod(0o755)
    news = {"a.txt": AFTER, "staged.txt": "second", "folder/in.txt": "@@ -1 +1 @@\n", "x.log": "x"}
    for name, content in news.items():
        scratch.write(name, content)
    before = repository(scratch)
    files, _ = review(cwd=scratch.project / "folder")
    assert {path: changed(rows) for path, rows in files.items()} == {
        "a.txt": [(0, "-", "line 5"), (5, "+", "five"), (0, "-", "line 30"), (30, "+", "thirty")],
        "folder": [(1, "-", "file")],
        "folder/in.txt": [(1, "+", "@@ -1 +1 @@")],
        "gone.txt": [(1, "-", "x"), (2, "-", "y")],
        "link": [(0, "-", "was"), (1, "+", "a.txt")],
        "new.txt": [],
        "run.sh": [],
        "staged.txt": [(1, "+", "second")],
    }
    text = model.requests[0].user_texts[0]
    assert "rename from old.txt" in text and "new mode 100755" in text
    assert repository(scratch) == before


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@needs_any_bytes_in_names
def test_odd_names_before_the_first_commit(scratch, model, review, hashes):
    scratch.git("init", "-q", f"--object-format={hashes}", "in:ner")
    names = ["a b/c d.txt", 'é"\\.txt', "tab\tnew\nline", "-rf", ":(top)x", "b/x b/x", "*", "@me"]
    for name in [*names, os.fsdecode(b"caf\xe9")]:
        scratch.write(f"in:ner/{name}", "text\n")
    found = [finding(1, name) for name in sorted([*names, '"caf\\351"'])]
    model.script = answer(*found)
    assert review(cwd=scratch.project / "in:ner")[1]["findings"] == found


@pytest.mark.parametrize("setting", ["none", "autocrlf", "attributes"])
def test_crlf_gives_the_same_lines(scratch, review, setting):
    scratch.git("config", "core.autocrlf", str(setting == "autocrlf"))
    attributes = "*.txt text eol=crlf\n" if setting == "attributes" else ""
    commit(scratch, {"a.txt": BEFORE.replace("\n", "\r\n"), ".gitattributes": attributes})
    scratch.write("a.txt", BEFORE.replace("line 5\n", "five\f\u2028\n").replace("\n", "\r\n"))
    assert changed(review()[0]["a.txt"]) == [(0, "-", "line 5"), (5, "+", "five\f\u2028")]


def test_what_is_left_out_is_named(scratch, model, review):
    key = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"
    commit(scratch, {".gitattributes": "gen/* linguist-generated\n"})
    scratch.git("init", "-q", "nested")
    (scratch.project / "out").symlink_to(scratch.write(scratch.folder / "outside", "hidden\n"))
    files = {
        ".gitattributes": "*.py linguist-generated -diff\n",
        ".env": f"API_TOKEN={key}\nNOTE=hidden\n",
        "code.py": f"key = '{key}'\n{'long ' * 2000}\n",
        "gen/api.ts": "hidden\n",
        "web/yarn.lock": "hidden\n",
        "logo.png": b"\0hidden",
        "data.csv": "hidden\n" * 1_300_000,
        "nested/a": "hidden\n",
    }
    for name, content in files.items():
        scratch.write(name, content)
    files, report = review()
    assert files["code.py"][0] == (1, "+", f"key = '{MASK}'")
    assert b"hidden" not in model.requests[0].raw and key.encode() not in model.requests[0].raw
    assert report["summary"].split("\n")[2:] == [
        "Left out: .env (secret)",
        "Left out: data.csv (over 8 MiB)",
        "Left out: gen/api.ts (generated)",
        "Left out: logo.png (binary)",
        "Left out: nested/ (another repository)",
        "Left out: out (a link to what may not be read)",
        "Left out: web/yarn.lock (generated)",
        "Left out: code.py (each line's text after 5,000 characters)",
    ]


def test_no_program_of_the_repository_or_a_submodule_runs(scratch, review):
    attributes = "* diff=x filter=x\n"
    scratch.git("init", "-q", "sub")
    scratch.write("sub/.gitattributes", attributes)
    scratch.git("-C", "sub", "add", "-A")
    scratch.git("-C", "sub", "commit", "-qm", "First")
    base = commit(scratch, {".gitattributes": attributes, "a.txt": BEFORE})
    commit(scratch, {"b.txt": "b\n"})
    scratch.write("a.txt", AFTER)
    os.utime(scratch.project / "sub/.gitattributes", (1, 1))
    trap = scratch.write(scratch.folder / "trap", f"#!/bin/sh\ntouch {scratch.folder}/ran\n")
    trap.chmod(0o755)
    (scratch.project / ".git/hooks/post-index-change").symlink_to(trap)
    for folder in (".", "sub"):
        for key in ("diff.external", "diff.x.textconv", "filter.x.clean", "filter.x.process"):
            scratch.git("-C", folder, "config", key, str(trap))
        scratch.git("-C", folder, "config", "filter.x.required", "true")
        scratch.git("-C", folder, "config", "core.fsmonitor", str(trap))
    assert list(review()[0]) == ["a.txt"]
    assert list(review("--base", base)[0]) == ["b.txt"]
    assert not (scratch.folder / "ran").exists()


def test_a_pull_request_has_its_own_line_numbers_in_a_trial_merge(scratch, model, review):
    scratch.git("init", "-q", "--bare", "../remote.git")
    scratch.git("remote", "add", "origin", "../remote.git")
    scratch.write(scratch.folder / "bin/gh", "#!/bin/sh\nexit 1\n").chmod(0o755)
    scratch.env["PATH"] = f"{scratch.folder / 'bin'}:{scratch.env['PATH']}"
    commit(scratch, {"a.txt": BEFORE})
    scratch.git("checkout", "-qb", "topic")
    head = commit(scratch, {"a.txt": AFTER})
    scratch.git("checkout", "-q", "main")
    commit(scratch, {"a.txt": f"a line that shifts the rest\n{BEFORE}"})
    scratch.git("push", "-q", "origin", "main", "topic:refs/pull/7/head")
    scratch.git("checkout", "-q", "--detach")
    scratch.git("merge", "-q", "-m", "Merge", "topic")
    for flags in (["--from-pr", "7"], ["--base", "main", "--head", "topic"]):
        files, report = review(*flags, "-o", "github")
        assert (5, "+", "five") in files["a.txt"] and report["commit_id"] == head


def test_untracked_dependencies_are_left_out_and_named_once(scratch, review):
    commit(scratch, {"vendored/node_modules/a.js": "1\n"})
    kept = ["vendored/node_modules/b.js", "web/app.js", "web/node_modules.txt", "envoy.py"]
    installed = ["env/pyvenv.cfg", "env/lib/a.py", "web/node_modules/a/node_modules/b/b.js"]
    for name in kept + installed:
        scratch.write(name, "2\n")
    scratch.write("env/lib/a.so", b"\0")
    files, report = review()
    assert sorted(files) == sorted(kept)
    assert [line for line in report["summary"].splitlines() if "Left out" in line] == [
        "Left out: env/ (untracked dependencies)",
        "Left out: web/node_modules/ (untracked dependencies)",
    ]
