import os

import trio

from lurus_server.git.layout import make_private_repository
from lurus_server.git.run import git


def test_a_private_repository_runs_nothing_of_the_checkout_and_takes_large_data(scratch):
    ran, private = scratch.folder / "ran", scratch.folder / "private"
    scratch.git("config", "filter.own.clean", f"touch {ran}")
    scratch.write(".gitattributes", "* filter=own\n")
    private.mkdir()
    make_private_repository(private)
    scratch.write(private / "hooks/post-index-change", f"#!/bin/sh\ntouch {ran}\n").chmod(0o755)
    env = {"GIT_INDEX_FILE": str(private / "other"), "GIT_WORK_TREE": str(scratch.project)}
    place = {"cwd": scratch.project, "git_dir": private, "env": env}
    data = os.urandom(3 << 20)

    async def main():
        assert (await git("add", "-A", **place)).code == 0
        assert (await git("ls-files", **place)).stdout == b".gitattributes\n"
        stored = await git("hash-object", "-w", "--stdin", stdin=data, **place)
        read = ("cat-file", "blob", stored.stdout.decode().strip())
        assert await git(*read, **place) == (0, data, b"", False)
        assert await git(*read, limit=9, **place) == (0, data[:9], b"", True)

    trio.run(main)
    assert (ran.exists(), (private / "other").exists()) == (False, True)
    assert scratch.git("ls-files") == ""
