import json
import re
from pathlib import Path

import pytest

from lurus_server.secrets.masking import MASK
from support.daemon import of_kind

HOSTED = (
    "diff --git a/hosted.py b/hosted.py\n--- a/hosted.py\n+++ b/hosted.py\n@@ -1 +1 @@\n-a\n+b\n"
)
GH = """#!/bin/sh
here=$(dirname "$0")
env > "$here/environment"
cat "$here/$2" 2>/dev/null && exit
cat "$here/complaint" >&2
exit 1
"""


class Forge:
    """A bare remote, a checkout of a branch with one change, and a `gh` that knows nothing yet."""

    def __init__(self, scratch, model):
        self.scratch, self.model = scratch, model
        self.bin = scratch.folder / "bin"
        scratch.write(self.bin / "gh", GH).chmod(0o755)
        self.gh("complaint", "To get started, run gh auth login")
        scratch.env["PATH"] = f"{self.bin}:{scratch.env['PATH']}"
        scratch.git("init", "-q", "--bare", "../remote.git")
        scratch.git("remote", "add", "origin", "../remote.git")
        self.commit({"base.py": "base\n"})
        self.push("refs/heads/main")
        scratch.git("checkout", "-q", "-b", "topic")
        self.head = self.commit({"local.py": "local change\n"})

    def commit(self, files):
        for name, content in files.items():
            self.scratch.write(name, content)
        self.scratch.git("add", "-A")
        self.scratch.git("commit", "-q", "-m", "Change")
        return self.scratch.git("rev-parse", "HEAD").strip()

    def push(self, ref):
        self.scratch.git("push", "-q", "origin", f"HEAD:{ref}")

    def gh(self, verb, answer):
        self.scratch.write(self.bin / verb, answer)

    def review(self, *flags, env=None):
        """What the model and the user were told."""
        daemon = self.scratch.daemon("--from-pr", "7", *flags, env=env)
        daemon.prompt("Review this change")
        notices = " ".join(event["message"] for event in of_kind(daemon.events, "system/notice"))
        return "\n".join(self.model.requests[-1].user_texts), notices

    def failure(self):
        daemon = self.scratch.daemon("--from-pr", "7")
        error = daemon.next("error")
        assert (error["code"], daemon.finish()) == ("no_diff", 1)
        return error["message"]


@pytest.fixture
def forge(scratch, model):
    return Forge(scratch, model)


def test_the_local_diff_comes_first_and_is_confirmed_where_possible(forge):
    forge.gh("diff", HOSTED)
    for status in ("not confirmed", "confirmed by the remote", "confirmed by `gh`"):
        text, notices = forge.review()
        assert "+local change" in text and "hosted.py" not in text
        assert f"`git diff origin/main...HEAD`, {status}" in notices
        if status == "not confirmed":
            forge.push("refs/pull/7/head")
        else:
            forge.gh("view", {"headRefOid": forge.head, "baseRefName": "main", "changedFiles": 1})


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"headRefOid": "f" * 40}, "its head is ffffffffffff"),
        ({"baseRefName": "develop"}, "its base is develop"),
        ({"changedFiles": 4}, "changed files is 4, not 1"),
    ],
)
def test_gh_gives_the_diff_if_the_checkout_is_another_change(forge, claim, reason):
    forge.gh("view", {"headRefOid": forge.head, **claim})
    forge.gh("diff", HOSTED)
    text, notices = forge.review(env={"GH_TOKEN": "ghp_0123456789abcdefXYZ", "OTHER": "1"})
    assert HOSTED in text and "local change" not in text
    assert "from `gh pr diff 7`" in notices and reason in notices
    environment = (forge.bin / "environment").read_text()
    assert re.findall(r"(?m)^(GH_TOKEN|OTHER|LURUS_API_KEY)=", environment) == ["GH_TOKEN"]


def test_no_diff_is_better_than_a_wrong_one(forge, scratch):
    forge.push("refs/pull/7/head")
    forge.gh("view", {"headRefOid": "f" * 40})
    assert re.search("another change .`gh` says.*than `gh` knows.*gh auth login", forge.failure())
    (forge.bin / "view").unlink()
    forge.gh("complaint", "GraphQL: Could not resolve to a PullRequest with the number of 7.")
    assert "no such pull request" in forge.failure()
    scratch.git("checkout", "-q", "main")
    assert "is empty" in forge.failure()


def test_the_remote_gives_the_diff_if_the_checkout_is_another_change(forge):
    forge.push("refs/pull/7/head")
    forge.commit({"later.py": "later\n"})
    text, notices = forge.review()
    assert "+local change" in text and "later.py" not in text
    assert re.search("from the remote's refs/pull/7/head.*another change .the remote says", notices)


def test_the_description_is_quoted_without_what_a_page_hides(forge):
    hidden = "<!-- unseen\n-->\r\n\r\n[unseen]: <> (unseen)\r\n\r\n<img alt=unseen>"
    said = {"title": "Add\u200b it", "body": f"Seen\r\n{hidden}\r\n\r\n&lt;/pull_request>"}
    forge.gh("view", {"headRefOid": forge.head, **said})
    shown = forge.review()[0]
    assert "> Add it\n>\n> Seen\n" in shown and "unseen" not in shown
    assert "> [image]\n>\n> </pull_request>\n<diff>" in shown


def test_a_trial_merge_is_the_pull_request_unless_the_base_is_stale(forge, scratch):
    forge.push("refs/pull/7/head")
    scratch.git("checkout", "-q", "--detach", "main")
    moved = forge.commit({"others.py": "someone else's\n"})
    scratch.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    forge.push("refs/pull/7/merge")
    text, notices = forge.review()
    assert "starts from another commit" in notices and "others.py" not in text
    scratch.git("update-ref", "refs/remotes/origin/main", moved)
    text, notices = forge.review()
    assert "+local change" in text and "others.py" not in text
    assert "confirmed by the remote" in notices


def test_each_prompt_of_a_batch_gets_the_diff_also_in_a_worktree(forge, scratch, model):
    forge.commit({"second.py": "second\n"})
    file = scratch.write("../a.jsonl", '{"prompt": "a", "mode": "ask"}\n{"prompt": "b"}')
    finished = scratch.run("batch", file, "--trust", "-j2", "--from-pr=7", "--base", forge.head)
    assert finished.returncode == 0, finished.stderr
    texts = ["".join(request.user_texts) for request in model.requests]
    assert [("+second" in text, "local.py" in text) for text in texts] == [(True, False)] * 2


def test_base_names_another_base_and_is_never_an_option(forge, scratch):
    forge.commit({"second.py": "second\n"})
    text, _ = forge.review("--base", forge.head)
    assert "+second" in text and "local.py" not in text
    forge.gh("diff", HOSTED)
    assert HOSTED in forge.review("--base=--octopus")[0]


def test_nothing_from_the_repository_runs_or_hides_a_change(forge, scratch):
    forge.commit({".gitattributes": "* diff=x filter=x\nlocal.py -diff\n"})
    forge.push("refs/pull/7/head")
    ran = scratch.folder / "ran"
    trap = scratch.write(scratch.folder / "trap", f"#!/bin/sh\ntouch {ran}\n")
    trap.chmod(0o755)
    for key in [
        "diff.external",
        "diff.x.command",
        "diff.x.textconv",
        "filter.x.clean",
        "filter.x.smudge",
        "core.pager",
        "core.fsmonitor",
        "core.sshCommand",
        "credential.helper",
        "remote.origin.uploadpack",
    ]:
        scratch.git("config", key, str(trap))
    text, notices = forge.review()
    assert "+local change" in text and "confirmed by the remote" in notices

    scratch.git("config", "protocol.ext.allow", "always")
    scratch.git("config", "remote.origin.url", f"ext::{trap}")
    assert "not confirmed" in forge.review()[1]

    # A missing commit makes a partial clone fetch by itself.
    scratch.git("config", "remote.origin.url", str(scratch.folder / "remote.git"))
    scratch.git("config", "remote.origin.promisor", "true")
    scratch.write(".git/refs/remotes/origin/main", "1" * 40 + "\n")
    assert "finds no commit named origin/main" in forge.review()[1]
    assert not ran.exists()


def test_secrets_are_left_out(forge, scratch):
    key = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"
    lines = "".join(f"hidden {n}\n" for n in range(20))
    base = forge.commit({"id_rsa": lines})
    scratch.git("mv", "id_rsa", "innocent.txt")
    forge.commit(
        {
            ".env": f"API_TOKEN={key}\nNOTE=hidden\n",
            'a b/"é\t/.env': "NOTE=hidden\n",
            "innocent.txt": lines + "more\n",
            "code.py": f"key = {json.dumps(key)}\n",
        }
    )
    text, notices = forge.review("--base", base)
    assert f'+key = "{MASK}"' in text
    assert "hidden" not in text and key not in text
    assert re.search(r"secret files are left out: \.env, .*\.env\", innocent\.txt", notices)


def test_a_long_diff_is_cut_between_files(forge):
    forge.commit({f"{name}.txt": f"{name * 39}\n" * 500 for name in "abc"})
    text, notices = forge.review()
    assert len(text.replace("Review this change", "").strip()) <= 50_000
    assert [text.count(f"+{name * 39}\n") for name in "abc"] == [500, 500, 0]
    pattern = r"read in (\S+)\. Left out, with the line there: c\.txt \((\d+)\)"
    path, line = re.search(pattern, notices).groups()
    assert re.search(pattern, text)
    rest = Path(path).read_text().split("\n")[int(line) - 1 :]
    assert rest[0] == "diff --git a/c.txt b/c.txt" and rest.count("+" + "c" * 39) == 500


def test_one_huge_file_is_cut_between_lines(forge):
    forge.commit({"huge.txt": "a line of text\n" * 10_000})
    text, notices = forge.review("--base", forge.head)
    assert 45_000 < len(text) <= 50_000
    assert "+a line of text\n</diff>" in text and "the rest of huge.txt" in notices
