import pytest

from lurus_protocol.visible import visible_text


@pytest.mark.parametrize(
    "markdown",
    [
        "Seen <!-- hidden -->",
        "Seen\n\n<!--\nhidden\n\nhidden",
        "Seen\n\n[//]: # (hidden)",
        "Seen ![hidden](x.png 'hidden')",
        "[Seen](http://x.test/hidden 'hidden') [](hidden)",
        '<a title="hidden" hidden>Seen</a> <img alt="hidden"> <input value="hidden">',
        "Seen <?hidden ?> <![CDATA[hidden]]> <!hidden>",
        "<div>Seen <![\\hidden]>",
        "Seen\n\n<template>hidden</template><style>hidden</style>",
        "Seen\n\n```py hidden\n1\n```",
        "| Seen |\n|---|\n| 1 | hidden |",
        "Se\u200ben&#8203;" + "".join(chr(0xE0000 + ord(each)) for each in "hidden"),
        "Seen\n[^1]: hidden words\nhidden\n\n    hidden",
        "> - [^a]: hidden words\n\nSeen",
        "```\n[^a]: Seen\n```\n<!-- hidden -->",
        "Seen\n\n" + "[^a]: " * 5000 + "hidden words",
        "Seen <video><source src=x><b>hidden</b></video>",
        'Seen\n\n<div><a title="hidden > hidden',
        "Seen <rp>hidden</rp> <svg><desc>hidden</desc></svg>",
        "Seen\n\n```mermaid\n%% hidden\ngraph TD\n```",
        "<div>" * 5000 + "Seen",
    ],
    ids=lambda text: text[:40],
)
def test_only_what_a_reader_sees_is_kept(markdown):
    text = visible_text(markdown)
    assert "Seen" in text and "hidden" not in text and text.isascii()


def test_code_and_addresses_that_show_are_kept():
    markdown = "`<!-- a -->` in my_file at http://x.test/a_b\n\n```\n<b>\n  if a < b:\n```"
    assert visible_text(markdown.replace("\n", "\r\n")) == markdown


def test_lists_and_tables_keep_their_shape():
    markdown = "# Steps\n\n3. a\n4. b\n   - c\n\n| x | y |\n|---|---|\n| 1 | 2 |"
    assert visible_text(markdown) == "# Steps\n\n3. a\n4. b\n  - c\n\n| x | y |\n| 1 | 2 |"
