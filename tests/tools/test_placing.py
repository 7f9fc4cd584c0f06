"""An edit lands where it was meant, or is refused."""

import random

import pytest

from lurus_server.core.errors import ToolError
from lurus_server.tools.editing.encodings import refuse_new_characters
from lurus_server.tools.editing.hunks import apply_hunks
from lurus_server.tools.editing.matching import replace, rewrite
from lurus_server.tools.editing.patch_format import parse_patch
from lurus_server.tools.files.view import decode, readable

FUNCTIONS = "def load():\n  x\n\ndef save():\n  y\n\ndef drop():\n  x\n"
CLASSES = "class A:\n def f():\n  x\n def g():\n  x\nclass B:\n def f():\n  x\n  y\n"


def patched(text, hunks):
    [section] = parse_patch(f"*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch")
    return apply_hunks(text, section.hunks)[0]


@pytest.mark.parametrize(
    ("text", "hunks", "lines"),
    [
        (FUNCTIONS, "@@ def save():\n-  y\n+  N\n@@ def load():\n-  x\n+  N", [2, 5]),
        (FUNCTIONS, "@@ def save():\n-  y\n+  N\n@@ def load():\n+  N", [2, 6]),
        (FUNCTIONS, "@@\n def drop():\n@@\n-  x\n+  N", [8]),
        (FUNCTIONS, "@@ def load():\n def save():\n-  y\n+  N", [5]),
        (FUNCTIONS.replace("x", "x ", 1), "@@ def load():\n-  x\n+  N", [2]),
        (CLASSES, "@@ def f():\n-  y\n+  N", [9]),
        (CLASSES, "@@ class B:\n@@ def f():\n-  x\n+  N", [8]),
        ("def f(\n  a,\n):\n# note\n  x\ndef g():\n  x\n", "@@ def f(\n-  x\n+  N", [5]),
        ("int f()\n{\n  x\n}\nint g()\n{\n  x\n}\n", "@@ int f()\n-  x\n+  N", [3]),
        ("def f():\n if a:\n  x\ndef g():\n if a:\n  x\n", " def f():\n@@\n-  x\n+  N", [3]),
    ],
)
def test_a_hunk_goes_to_the_function_that_it_names(text, hunks, lines):
    assert [n for n, line in enumerate(patched(text, hunks).split("\n"), 1) if "N" in line] == lines


@pytest.mark.parametrize(
    ("text", "hunks", "problem"),
    [
        (FUNCTIONS, "@@ def save():\n-  x", "not where its @@"),
        (FUNCTIONS, "-  y\n@@\n-  x", "hunk 2 fits at lines 2 and 8"),
        (FUNCTIONS, "-  x\n@@\n-  y", "hunk 1 fits at lines 2 and 8"),
        (FUNCTIONS, " def save():\n-  y\n@@\n-  y", "overlap"),
        (CLASSES, "@@ def f():\n-  x", "fits at lines 3 and 8"),
        (CLASSES, "@@ def f():\n+  z", "fits at lines 3 and 8"),
        (CLASSES, "@@ class A:\n-  x", "fits at lines 3 and 5"),
        (CLASSES, "@@ class B:\n@@ def g():\n-  x", "within the @@ before"),
        ("[a]\nx \n[b]\nx\n", "@@ [a]\n-x", "fits at lines 2 and 4"),
    ],
)
def test_a_hunk_that_may_mean_another_function_is_refused(text, hunks, problem):
    with pytest.raises(ToolError, match=problem):
        patched(text, hunks)


def test_only_the_intended_lines_change():
    applied = 0
    for seed in range(1500):
        rng = random.Random(seed)
        ending, lines, targets = rng.choice(["\n", "\r\n"]), [], []
        for owner in "AB":
            lines.append(f"class {owner}:")
            for name in rng.sample("fghi", 3):
                lines.append(f"  def {name}():")
                body = rng.sample(["a = 'x'", "b = 1", "c = 2", "d()"], 2)
                at = rng.randrange(2)
                targets.append((len(lines) + at, f"class {owner}:", f"def {name}():", body[at]))
                lines += [f"    {line}{rng.choice(['', '', ' '])}" for line in body]
        text, hunks, is_named = ending.join([*lines, ""]), [], rng.random() < 0.5
        # Of two hunks that fit the same places, only their order can tell.
        chosen = {each[2:]: each for each in rng.sample(targets, rng.randint(1, 3))}
        for at, owner, function, old in chosen.values():
            anchors = [owner, function] if is_named else [function]
            hunks += [*(f"@@ {each}" for each in anchors), f"-    {old}", f"+    new{at}"]
            lines[at] = lines[at].replace(old, f"new{at}")
        try:
            result = patched(text, "\n".join(hunks))
        except ToolError:
            assert not is_named, seed
        else:
            applied += 1
            assert result == ending.join([*lines, ""]), seed
    assert applied > 1000


def edited(data, old, new):
    text, _ = replace(decode(data), old, new, everywhere=True)
    refuse_new_characters(decode(data), text)
    return text.encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("encoding", "character", "letter"),
    [("cp932", "ア", "A"), ("cp932", "表", "\\"), ("gbk", "丄", "A"), ("big5", "乙", "A")],
)
def test_no_edit_reaches_inside_a_character(encoding, character, letter):
    data = f"{letter} = '{character}'\n".encode(encoding)
    for new in ("B", "", f"{letter}B", f"B{letter}"):
        with pytest.raises(ToolError, match="inside a character"):
            edited(data, letter, new)
    text = decode(data)
    with pytest.raises(ToolError, match="inside a character"):
        refuse_new_characters(text, rewrite(text, readable(text).replace(letter, "B")))
    assert edited(data, f"{letter} =", "B =") == f"B = '{character}'\n".encode(encoding)
    assert edited(data, "'", '"') == f'{letter} = "{character}"\n'.encode(encoding)


def test_other_encodings():
    french = "résumé = 1\n".encode("latin-1")
    assert edited(french, "sum", "SUM") == "réSUMé = 1\n".encode("latin-1")
    german = "Müller = 1\n".encode("latin-1")
    assert edited(german, "M\ufffdller = 1", "M\ufffdller = 2") == german.replace(b"1", b"2")
    with pytest.raises(ToolError, match="other characters in each place"):
        edited("é; ü;".encode("latin-1"), "\ufffd;", "e;")
    with pytest.raises(ToolError, match="inside a character"):
        edited("A ち\n".encode("iso2022_jp"), "A", "C")


def test_replace_all_in_a_shift_jis_file_is_refused(scratch, tools):
    path = scratch.write("f", data := "A = 'アイ'\n".encode("cp932"))
    said = tools.error("Edit", file_path="f", old_string="A", new_string="B", replace_all=True)
    assert "inside a character" in said and path.read_bytes() == data
