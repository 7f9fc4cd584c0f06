from pathlib import Path

import pytest

from lurus_server.tools.editing.nearest import nearest_line
from lurus_server.tools.editing.syntax import syntax_warning


@pytest.mark.parametrize(
    ("sought", "line"),
    [
        (["def sub(a, b):", "return a + b"], 3),
        (["total = compute_totl(items)"], 5),
        (["compute_total(item)"], 5),
        (["import numpy as np"], None),
        (["}"], None),
    ],
)
def test_the_nearest_line(sought, line):
    lines = "def add(a, b):|return a + b|}|def sub(a, b):|return a - b|total = compute_total(items)"
    assert nearest_line(lines.split("|"), sought) == line


def test_a_failed_edit_shows_the_nearest_text_but_no_secret(secret, scratch, tools):
    scratch.write("a.py", f"import os\r\n\r\ndef f():\r\n    return '{secret}'\r\n\r\nf()\r\n")
    said = tools.error("Edit", file_path="a.py", old_string="def f():\n    pass", new_string="")
    assert said.endswith("nearest text:\n2\t\n3\tdef f():\n4\t    return '[masked secret]'\n5\t")
    said = tools.error("Edit", file_path=".env", old_string="API_TOKEN = ", new_string="")
    assert "not found" in said and "nearest" not in said


@pytest.mark.parametrize(
    ("name", "before", "after", "problem"),
    [
        ("a.py", "x = 1", "x = (1\n", "never closed (line 1)"),
        ("a.json", None, '{\n"a": 1\n"b": 2}', "(line 3)"),
        ("a.toml", "a = 1", "a = 1\na = 2\n", "line 2"),
        ("a.yml", "a: 1", "a: 1\n  b: 2", "(line 2)"),
        ("a.svg", "<a/>", "<a><b></a>", "mismatched tag"),
        ("a.py", "x = 1", "\ufeffx = 2\r\n", ""),
        ("a.py", "print 1", "print 2", ""),
        ("a.yml", "a: 1", "a: !Ref b\n---\nc: 1", ""),
        ("a.yaml", None, "{{- if .a }}\na: 1\n{{- end }}", ""),
        ("tsconfig.json", "{}", "{/* on */}", ""),
        ("a.json", "[]", "[" * 100_000, ""),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_newly_broken_syntax_is_reported(name, before, after, problem):
    warning = syntax_warning(Path("/p", name), before, after)
    assert problem in warning and bool(problem) == bool(warning)


def test_the_edit_is_made_and_the_model_is_warned(scratch, tools):
    path = scratch.write("a.py", "if a:\n    b = '\\d'\n")
    said = tools.ok("Edit", file_path="a.py", old_string="if a:", new_string="if a")
    assert "\nWarning: a.py does not parse as Python" in said and "if a\n" in path.read_text()
    assert "Warning" not in tools.ok("Edit", file_path="a.py", old_string="a\n", new_string="a:\n")
    assert "escape" not in tools.daemon.stderr
