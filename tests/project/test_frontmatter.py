import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lurus_server.project.frontmatter import MAX_HEAD_CHARS, FrontMatter


def head(text):
    return FrontMatter(f"---\n{text}\n---\nbody")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Use when: a test fails: any", "Use when: a test fails: any"),
        ("For C# and PR #12", "For C# and PR #12"),
        ('"Quoted: text"', "Quoted: text"),
        ("'It''s quoted' # why", "It's quoted"),
        (r'"a \"b\" \ud83d\ude00 \ud83d"', 'a "b" 😀 \ufffd'),
        ('"Quick" fixes: only', '"Quick" fixes: only'),
        ("[Beta] reviews", "[Beta] reviews"),
        ("*Always* use it", "*Always* use it"),
        (">-\n  folded\n  lines: here\n", "folded lines: here"),
        ("|\n\tliteral\n\tlines", "literal lines"),
        ("\n  on the next\n  lines", "on the next lines"),
        ("runs on\nwithout indentation\n# a comment", "runs on without indentation"),
        ('Examples:\n<example>\nuser: "hi"\nuser: "ho"', "Examples: <example>"),
    ],
)
def test_descriptions_as_people_write_them(source, expected):
    parsed = head(f"name: a\ndescription: {source}\nother: {{not: [yaml")
    assert (parsed.text("name"), parsed.prose("description")) == ("a", expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k: a, b  # c", "a, b"),
        ("k:a", "a"),
        ("'k' : a", "a"),
        ("k: [a, 'b']", ["a", "b"]),
        ("k: []", []),
        ("k:\n- a\n- b\nnext: c", ["a", "b"]),
        ("k: # why\n  # more\n  - a # this\n", ["a"]),
        ("k:", ""),
        ("k: null", ""),
        ("other:\n  k: nested", ""),
    ],
)
def test_values(text, expected):
    assert head(text).value("k") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k: a\nk: b", "given twice"),
        ("k: [a", "not valid YAML"),
        ("k: " + "[" * 50_000, "not valid YAML"),
        ("k: [&a x, *a]", "not valid YAML"),
        ("k:\n- a: b", "not valid YAML"),
        (r'k: "\UFFFFFFFF"', "not valid YAML"),
        ("k: " + "x" * MAX_HEAD_CHARS, "over 65,536 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        head(text).value("k")


def test_only_the_first_two_fences_count():
    assert FrontMatter("\n--- \nk: v\n---\t\na\n---\nb\n").body == "a\n---\nb"
    for text in ("", "---\nk: v", "text\n---\nk: v\n---"):
        with pytest.raises(ValueError, match="does not start with front matter"):
            FrontMatter(text)


WORDS = st.text("ab1 :#'\"\\-[]{},é", min_size=1).map(lambda text: " ".join(text.split()))


@given(st.one_of(WORDS, st.lists(WORDS)), st.sampled_from([None, "'", '"', "|"]), st.booleans())
def test_valid_yaml_reads_as_yaml_does(value, style, flow):
    dumped = yaml.dump(value, default_style=style, default_flow_style=flow, width=30)
    indented = dumped.removesuffix("...\n").replace("\n", "\n  ")
    assert head(f"k:\n  {indented}").value("k") == value


PIECES = ["k:", "\n", " ", "\t", "- ", "---", "...", "!!", "%", "\\u", "\0", *"a\"'[]{}|>&*#,:?\\"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_anything_else_gives_text_or_a_value_error(source):
    for read in (FrontMatter.value, FrontMatter.text, FrontMatter.prose):
        with contextlib.suppress(ValueError):
            assert isinstance("".join(read(head(f"k: {source}"), "k")), str)
