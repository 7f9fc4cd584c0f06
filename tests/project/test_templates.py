"""Which `$N` in a command's text is an argument."""

import pytest

from lurus_server.project.sources import Source
from lurus_server.project.templates import Template

AWK = "```sh\nawk '!seen[$0]++' $1\n```"


@pytest.mark.parametrize(
    ("body", "filled"),
    [
        (f"$1 to $2\n{AWK}", "a to b\n```sh\nawk '!seen[$0]++' a\n```"),
        ("$1 costs $1.50, $2,000 or $0.003.", "a costs $1.50, $2,000 or $0.003."),
        ("Tag v$1.0 or $1.2.3. Then $1,$2.", "Tag va.0 or a.2.3. Then a,b."),
        ("`awk -F '\\t' -v n='$1' '{print $2}' $2`", "`awk -F '\\t' -v n='a' '{print $2}' b`"),
        ("`perl -pi -e 's/(x)/$1/' $1`", "`perl -pi -e 's/(x)/$1/' a`"),
        ("$1: awk '{print \\$1}'", "a: awk '{print $1}'"),
        ("Run awk on '$1', and `git commit -m '$2'`", "Run awk on 'a', and `git commit -m 'b'`"),
        ("$1\n~~~\ncd $(dirname $0); ls $2\n~~~", "a\n~~~\ncd $(dirname $0); ls b\n~~~"),
        ("```\n#!/bin/sh\necho $1\n```\n$2", "```\n#!/bin/sh\necho $1\n```\nb"),
        ("```awk\n{ print $1 }\n```\n$1", "```awk\n{ print $1 }\n```\na"),
        ("```\ngh pr view $0 -R $1\n```", "```\ngh pr view a -R b\n```"),
        ("$0 $1\n```\nls $0\n```", "a b\n```\nls a\n```"),
        ("awk '{print $1}' costs $1.50", "awk '{print $1}' costs $1.50\n\nARGUMENTS: a b"),
    ],
)
def test_only_arguments_are_filled_in(tmp_path, home, notices, body, filled):
    (path := tmp_path / "go.md").write_text(body)
    pieces = Template(Source(path, home, None), notices).fill("a b", tmp_path, "id")
    assert "".join(piece.text for piece in pieces) == filled
