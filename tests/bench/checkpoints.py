"""Times a scan at a project beside `git status`: `python tests/bench/checkpoints.py FILES`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

from lurus_server.changes.baseline import Baseline
from lurus_server.changes.cache import Cache


async def seconds(work):
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def main(folder, count):
    root = folder / "project"
    for number in range(count):
        path = root / f"p{number // 2000}/d{number // 20}/f{number}.py"
        if number % 20 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"value = {number}\n" * 100)
    git = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0"
    add = "git -c core.bigFileThreshold=1 add ."  # into a pack, as in a clone
    script = f"git init -q; {add}; {git} commit -qm first; git status -s"
    subprocess.run(script, shell=True, cwd=root, check=True)

    async def status():
        subprocess.run(["git", "status", "-s"], cwd=root, check=True, capture_output=True)

    async def session():
        baselines.append(Baseline(root, root, [], Cache(folder / "cache"), folder / "scratch"))
        await baselines[-1].scan(ours=False)

    async def scan():
        await baselines[-1].scan(ours=True)

    baselines = []
    plain, first = await seconds(status), await seconds(session)
    print(f"first scan of the project: {first:.2f} s, {first / plain:.2f} times")
    baselines[-1].close()
    rows = {
        "git status": [],
        "scan": [],
        "scan after a new file": [],
        "first scan of a session": [],
    }
    for number in range(7):
        times = [await seconds(status), await seconds(session), await seconds(scan)]
        (root / f"new{number}").write_text("x")
        times.append(await seconds(scan))
        for row, place in zip(rows.values(), (0, 2, 3, 1), strict=True):
            row.append(times[place])
        baselines.pop().close()
    for name, row in rows.items():
        ratios = [each / git for each, git in zip(row, rows["git status"], strict=True)]
        print(f"{name}: {statistics.median(row):.3f} s, {statistics.median(ratios):.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary), int(sys.argv[1]))
