import random
import subprocess

from lurus_server.tools.editing.diffs import unified_diff

NAMES = ["f{}", "a b/c {}.txt", 'q"\\{}', "tab\t{}", "new\nline{}", "é{}"]
LINES = ["", "}", "a", "b\r", "-- x", "++ y", "\f", "\u2028", "\\ No newline", "\ufeffc"]


def test_a_diff_shows_three_lines_around_each_change():
    before = "".join(f"{n}\n" for n in range(1, 31))
    after = before.replace("\n10\n", "\nten\n").replace("\n30\n", "\n30")
    assert unified_diff("n.txt", before, after) == (
        "--- a/n.txt\n+++ b/n.txt\n"
        "@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
        "@@ -27,4 +27,4 @@\n 27\n 28\n 29\n-30\n+30\n\\ No newline at end of file\n"
    )


def test_scattered_changes_in_a_large_file_stay_small():
    lines = [f"line {n}\n" if n % 3 else "\n" for n in range(30_000)]
    changed = [line + "new\n" * (n % 100 == 1) for n, line in enumerate(lines)]
    diff = unified_diff("f", "".join(lines), "".join(changed)).split("\n")[2:]
    assert [line for line in diff if line.startswith(("+", "-"))] == ["+new"] * 300


def test_git_applies_random_diffs(tmp_path):
    chance = random.Random(1)

    def lines(most):
        count = chance.randint(0, most)
        return [chance.choice([*LINES, *map(str, range(9))]) for _ in range(count)]

    patch, expected = "", {}
    for number in range(600):
        old = lines(40)
        new = list(old)
        for _ in range(chance.randint(1, 4)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randint(0, 3)] = lines(3)
        before, after = ("\n".join(side) + chance.choice(["", "\n"]) for side in (old, new))
        name = chance.choice(NAMES).format(number)
        if number % 10:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(before.encode())
        patch += unified_diff(name, before if number % 10 else None, after)
        expected[name] = after
    patch += unified_diff("empty", None, "")
    expected["empty"] = ""

    command = ["git", "apply", "--whitespace=nowarn"]
    subprocess.run(command, input=patch.encode(), cwd=tmp_path, env={}, check=True)
    assert {name: (tmp_path / name).read_bytes().decode() for name in expected} == expected
