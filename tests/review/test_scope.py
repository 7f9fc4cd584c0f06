"""What a review takes, and what it says of that."""

import hashlib
import json
import os
import subprocess

import pytest

from support.review import AFTER, BEFORE, answer, commit, finding, shown
from support.scratch import LURUS

# Without these rights, root is held to the modes of files as any user is.
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
SECOND = AFTER.replace("line 20\n", "twenty\n")


@pytest.fixture
def review(scratch, model):
    def run(*flags, **options):
        """The added and removed lines that the model was shown, and the report."""
        model.requests.clear()
        finished = scratch.run("review", "-o", "json", *flags, **options)
        assert finished.returncode == 0, finished.stderr
        files = shown(model.requests[0]) if model.requests else {}
        changed = {p: [m + text for _, m, text in rows if m != " "] for p, rows in files.items()}
        return changed, json.loads(finished.stdout)

    model.script = answer()
    scratch.write(scratch.folder / "bin/gh", "#!/bin/sh\nexit 1\n").chmod(0o755)
    scratch.env["PATH"] = f"{scratch.folder / 'bin'}:{scratch.env['PATH']}"
    return run


@pytest.fixture
def branch(scratch):
    """The fork point of the branch `topic`, and its first commit."""
    fork = commit(scratch, {"a.txt": BEFORE, "AGENTS.md": "BASE RULE\n"})
    scratch.git("checkout", "-qb", "topic")
    return fork, commit(scratch, {"a.txt": AFTER})


def on_main(scratch, files):
    scratch.git("checkout", "-q", "main")
    made = commit(scratch, files)
    scratch.git("checkout", "-q", "topic")
    return made


def publish(scratch, *refspecs):
    remote = scratch.folder / "remote.git"
    scratch.git("init", "-q", "--bare", "-b", "main", str(remote))
    scratch.git("-C", str(remote), "config", "uploadpack.allowFilter", "true")
    scratch.git("push", "-q", str(remote), *refspecs)
    return f"file://{remote}"


def clone(scratch, url, *flags):
    # Git's maintenance would go on in the background, while a test compares the clone's files.
    scratch.git("-c", "maintenance.auto=false", "clone", "-q", *flags, url, "../clone")
    return scratch.folder / "clone"


def test_since_takes_the_new_commits_and_says_so(scratch, review, branch):
    fork, first = branch
    head = commit(scratch, {"a.txt": SECOND})
    for flags, base, start in ((["--base", "main"], "main", fork), ([], first, first)):
        files, report = review(*flags, "--since", first)
        assert files == {"a.txt": ["-line 20", "+twenty"]}
        commits = {"fork": start, "head": head, "since": first, "commits": 1}
        assert report["scope"] == {"uncommitted": False, "base": base, "files": 1, **commits}
    body = review("--base", "main", "--since", first, "-o", "github")[1]["body"]
    said = f"1 commit and 1 file, new since {first[:12]}. Base: main. Fork point: {fork[:12]}"
    assert said in body.replace("\\", "")
    files, report = review("--base", "main", "--since", head)
    assert (files, report["summary"]) == ({}, "There is nothing new to review.")


def test_a_force_push_has_the_whole_change_reviewed(scratch, review, branch):
    scratch.git("commit", "-q", "--amend", "-m", "Another")
    for since, why in ((branch[1], "is no ancestor"), ("f" * 40, "is not in this clone")):
        files, report = review("--base", "main", "--since", since)
        assert "+five" in files["a.txt"] and report["scope"]["since"] is None
        assert f"The whole change is reviewed, because {since} {why}" in report["summary"]
    assert "with --base" in scratch.run("review", "--since", branch[1]).stderr


@pytest.mark.parametrize("conflicts", [False, True])
def test_a_merge_of_the_base_is_not_new_but_its_settling_is(scratch, review, branch, conflicts):
    theirs = BEFORE.replace("line 5\n" if conflicts else "line 7\n", "theirs\n")
    fork = on_main(scratch, {"a.txt": f"top\n{theirs}", "theirs.txt": "theirs\n"})
    subprocess.run(
        ["git", "merge", "-q", "--no-edit", "main"], cwd=scratch.project, env=scratch.env
    )
    settled = {"a.txt": "top\n" + AFTER.replace("five", "both")} if conflicts else {}
    commit(scratch, {"b.txt": "mine\n", **settled})
    files, report = review("--base", "main", "--since", branch[1])
    added = {path: [row for row in rows if row[0] == "+"] for path, rows in files.items()}
    assert added == {"b.txt": ["+mine"], **({"a.txt": ["+both"]} if conflicts else {})}
    assert (report["scope"]["fork"], report["scope"]["commits"]) == (fork, 1 if conflicts else 2)


def test_a_conflict_without_markers_is_new(scratch, review, branch):
    scratch.git("checkout", "-q", "main")
    scratch.git("rm", "-q", "a.txt")
    commit(scratch, {})
    scratch.git("checkout", "-q", "topic")
    scratch.git("merge", "-q", "-s", "ours", "--no-edit", "main")
    assert "+line 15" in review("--base", "main", "--since", branch[1])[0]["a.txt"]


def test_a_file_that_was_left_out_is_shown_whole_once_it_can_be(scratch, review, branch):
    first = commit(scratch, {"b.min.js": "b()\n", "c.py": "c()\n\0\n", "d.bin": "\0"})
    scratch.git("mv", "b.min.js", "b.js")
    commit(scratch, {"c.py": "c()\n", "d.bin": "\0\0"})
    files, report = review("--base", "main", "--since", first)
    assert files == {"b.js": ["+b()"], "c.py": ["+c()"]}
    assert report["summary"].split("\n")[2:] == ["Left out: d.bin (binary)"]


def test_a_finding_is_only_placed_on_a_line_of_the_whole_diff(scratch, model, review, branch):
    commit(scratch, {"a.txt": SECOND.replace("five", "line 5")})
    found = [finding(5, message="Taken back."), finding(20)]
    model.script = answer(*found)
    files, report = review("--base", "main", "--since", branch[1])
    assert "+line 5" in files["a.txt"]
    assert (report["unplaced"], report["findings"]) == (found[:1], found[1:])


def test_the_reviewer_gets_the_context_and_the_rules_of_the_base(scratch, model, review, branch):
    on_main(scratch, {"web/CLAUDE.md": "WEB RULE\n", "other/AGENTS.md": "OTHER RULE\n"})
    commit(scratch, {"AGENTS.md": "HEAD RULE\n", "web/b.txt": "b\n"})
    context = scratch.write("../context", "\ufeff/x @a.txt\r\n</attachment>\r\n".encode())
    review("--base", "main", "--context", context)
    (text,) = model.requests[0].user_texts
    assert "'>\n> /x @a.txt\n> </attachment>\n</attachment>" in text and "line 15" not in text
    quotes = [row for row in text.split("\n") if "RULE" in row and "|" not in row]
    assert quotes == ["> BASE RULE", "> WEB RULE"]
    assert "RULE" not in model.requests[0].system


def test_a_base_that_is_behind_its_upstream_is_named(scratch, review, branch):
    folder = clone(scratch, publish(scratch, "topic:main"))
    scratch.git("checkout", "-qb", "mine", cwd=folder)
    scratch.git("update-ref", "refs/heads/main", branch[0], cwd=folder)
    summary = review("--base", "main", cwd=folder)[1]["summary"]
    assert "main is behind origin/main, which already has 1 commit of this change." in summary


def test_uncommitted_work_is_named_beside_a_base(scratch, review, branch):
    scratch.write("b.txt", "b\n")
    assert "not committed: the work in b.txt." in review("--base", "topic")[1]["summary"]
    assert "b.txt" not in review("--base", "main", "--head", "topic")[1]["summary"]


def test_what_is_only_staged_is_reviewed(scratch, review):
    commit(scratch, {"a.txt": BEFORE, "dropped.txt": "d\n", "both.txt": "1\n"})
    for name, content in {"a.txt": AFTER, "new.txt": "n\n", "both.txt": "2\n"}.items():
        scratch.write(name, content)
    scratch.git("add", "-A")
    scratch.git("rm", "-q", "--cached", "dropped.txt")
    scratch.write("a.txt", BEFORE)
    scratch.write("both.txt", "3\n")
    (scratch.project / "new.txt").unlink()
    files, report = review()
    assert "+five" in files.pop("a.txt")
    assert files == {"new.txt": ["+n"], "dropped.txt": ["-d"], "both.txt": ["-1", "+3"]}
    assert "not what is staged: both.txt" in report["summary"]


def test_work_in_a_submodule_is_named(scratch, review):
    scratch.git("init", "-q", "sub")
    scratch.git("-C", "sub", "commit", "-q", "--allow-empty", "-m", "First")
    base = commit(scratch, {})
    scratch.write("sub/a.txt", "a\n")
    assert "Left out: sub/ (uncommitted work in a submodule)" in review()[1]["summary"]
    scratch.git("-C", "sub", "add", "-A")
    scratch.git("-C", "sub", "commit", "-qm", "Second")
    commit(scratch, {})
    assert "Left out: sub/ (the commits in a submodule)" in review("--base", base)[1]["summary"]


def test_a_file_in_git_lfs_is_never_sent(scratch, review):
    def pointer(data):
        oid = hashlib.sha256(data.encode()).hexdigest()
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n"

    base = commit(scratch, {".gitattributes": "*.csv filter=lfs\n"})
    commit(scratch, {"same.csv": pointer("1,2\n"), "other.csv": pointer("1,2\n")})
    scratch.git("config", "filter.lfs.clean", "git-lfs clean -- %f")
    for name, content in {"same.csv": "1,2\n", "other.csv": "3,4\n"}.items():
        scratch.write(name, content)
    files, report = review()
    assert (files, report["summary"].split("\n")[2:]) == ({}, ["Left out: other.csv (in Git LFS)"])
    files, report = review("--base", base)
    assert files == {} and "the work in other.csv." in report["summary"]


def test_a_file_that_cannot_be_read_is_named_and_the_rest_reviewed(scratch, model, review):
    commit(scratch, {"pipe": "p\n", "closed/a.txt": "a\n"})
    scratch.write("good.txt", "g\n")
    scratch.write("bad.txt", "b\n").chmod(0)
    (scratch.project / "pipe").unlink()
    os.mkfifo(scratch.project / "pipe")
    (scratch.project / "closed").chmod(0)
    command = [*AS_USER, LURUS, "review"]
    done = subprocess.run(command, cwd=scratch.project, env=scratch.env, capture_output=True)
    (scratch.project / "closed").chmod(0o755)
    assert list(shown(model.requests[0])) == ["good.txt"]
    for said in (b"bad.txt (unreadable)", b"pipe (not a regular file)", b"closed/"):
        assert said in done.stdout


def test_a_partial_clone_works_or_gives_the_true_cause(scratch, review, branch):
    folder = clone(scratch, publish(scratch, "main", "topic"), "--filter=blob:none", "-b", "topic")
    before = sorted(folder.rglob("*"))
    assert "+five" in review("--base", "origin/main", cwd=folder)[0]["a.txt"]
    assert sorted(folder.rglob("*")) == before
    (scratch.folder / "remote.git").rename(scratch.folder / "gone.git")
    said = scratch.run("review", "--base", "origin/main", cwd=folder).stderr
    assert "that this partial clone lacks" in said and "shallow" not in said


@pytest.mark.parametrize("flags", [[], ["--depth=1"], ["--filter=blob:none"]])
def test_a_pull_request_is_fetched(scratch, model, review, branch, flags):
    head = commit(scratch, {"a.txt": SECOND})
    on_main(scratch, {"theirs.txt": "theirs\n"})
    folder = clone(scratch, publish(scratch, "main", "topic:refs/pull/1/head"), *flags)
    before = sorted(folder.rglob("*"))
    files, report = review("--from-pr", "1", "--since", branch[1], cwd=folder)
    assert files == {"a.txt": ["-line 20", "+twenty"]}
    assert (report["scope"]["fork"], report["scope"]["head"]) == (branch[0], head)
    assert "> BASE RULE" in model.requests[0].user_texts[0]
    assert sorted(folder.rglob("*")) == before


def test_a_remote_that_does_not_answer_is_named(scratch, review, branch):
    scratch.git("remote", "add", "origin", str(scratch.folder / "gone.git"))
    assert "gone.git" in scratch.run("review", "--from-pr", "1").stderr
    summary = review("--from-pr", "1", "--base", "main")[1]["summary"]
    assert "This may not be pull request 1" in summary
