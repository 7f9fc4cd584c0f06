"""What the converters make of a page, a PDF and an image: what a person would see."""

import base64
import io

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject

from lurus_server.core.errors import ToolError
from lurus_server.tools.converters import html, pdf
from lurus_server.tools.files.images import fit_image

HEAD = "<table><tr><th>a<th>b<th>c"
RULE = "| a | b | c |\n| --- | --- | --- |\n"


def page(data, kind="text/html"):
    return html.convert(data, {"url": "http://a.test/", "type": kind})["text"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("10<sup>3</sup> H<sub>2</sub>O<sup>[1]</sup>", "10<sup>3</sup> H<sub>2</sub>O[1]"),
        ("<code>2<sup>31</sup></code>", "`2<sup>31</sup>`"),
        (
            f"{HEAD}<tr><td rowspan=2>1<td>2<td rowspan=0>3<tr><td>4<tr><td>5",
            f"{RULE}| 1 | 2 | 3 |\n| 1 | 4 | 3 |\n| 5 |  | 3 |",
        ),
        (
            f"{HEAD}<tr><td rowspan=9 colspan=2>{'x' * 101}<td>1<tr><td>2",
            f"{RULE}| {'x' * 101} | | 1 |\n| (as above) | | 2 |",
        ),
        (f"{HEAD}<tr><td>str | None<td>x|y<td>3", f"{RULE}| str \\| None | x|y | 3 |"),
        ("<table><tr><td><pre>if a:<br>  b</pre><td>c</table>", "```\nif a:\n  b\n```\n\nc"),
        (f"<table><tr><td>Menu<td>{HEAD}</table></table>", f"Menu\n\n{RULE}".strip()),
        ("<ul><li><input type=checkbox checked> a<li><input type=checkbox> b", "- [x] a\n- [ ] b"),
        (
            "<span><math><mi>x</mi><annotation encoding=application/x-tex>x^2</annotation></math>"
            "</span><span aria-hidden=true>x2</span> <script type=math/tex>y_1</script>",
            "$x^2$ $y_1$",
        ),
        (
            "<math display=block><msup> <mi>x</mi> <mn>2</mn> </msup></math>",
            "<math><msup><mi>x</mi><mn>2</mn></msup></math>",
        ),
    ],
)
def test_a_page_keeps_its_meaning(source, text):
    assert page(source.encode()) == text


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gbk", "朱镕基"),
        ("shift_jis", "cp932", "①番"),
        ("euc-kr", "cp949", "똠방"),
        ("iso-8859-1", "cp1252", "“5 €”"),
    ],
)
def test_a_charset_means_what_it_does_to_a_browser(label, codec, text):
    assert page(f"<meta charset={label}><p>{text}".encode(codec)) == text
    assert page(text.encode(codec), f"text/html; charset={label}") == text


def test_a_pdf_shows_what_was_filled_in_and_noted():
    writer = PdfWriter()
    writer.add_blank_page(600, 800)
    group = "/Parent <</FT /Btn /T (Size) /Ff 32768 /V /L>>"
    for entries in [
        "/Widget /FT /Tx /T (f1) /TU (Name) /V (Ada)",
        "/Widget /FT /Tx /T (Empty) /V ()",
        "/Widget /FT /Tx /T (Hidden) /V (x) /F 2",
        "/Widget /FT /Tx /T (Pin) /V (1234) /Ff 8192",
        "/Widget /FT /Btn /T (Agree) /V /Yes /AS /Yes",
        "/Widget /FT /Btn /T (Mail) /V /Off /AS /Off",
        f"/Widget {group} /AS /Off",
        f"/Widget {group} /AS /L",
        "/Widget /FT /Ch /T (Land) /V (de) /Opt [[(de) (Germany)] (Other)]",
        "/FreeText /Contents (Typed on it)",
    ]:
        source = io.BytesIO(f"<</Rect [0 0 9 9] /Subtype {entries}>>\n".encode())
        writer.add_annotation(0, DictionaryObject.read_from_stream(source, None))
    writer.write(file := io.BytesIO())
    [text] = pdf.convert(file.getvalue(), {"first": 1, "limit": 1, "chars": 999})["pages"]
    assert text.splitlines() == [
        "[Field] f1 (Name): Ada",
        "[Field] Agree: checked",
        "[Field] Size: chosen (L)",
        "[Field] Land: Germany",
        "[Note] Typed on it",
    ]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
async def test_a_small_photo_is_turned_upright_and_a_cut_one_is_refused(kind):
    stored, exif = Image.new("RGB", (64, 32), "white"), Image.Exif()
    stored.paste("black", (0, 0, 32, 32))
    stored.save(plain := io.BytesIO(), kind)
    with pytest.raises(ToolError, match="truncated"):
        await fit_image("It", plain.getvalue()[:-30])
    exif[0x0112] = 6  # its left side is the top
    stored.save(file := io.BytesIO(), kind, exif=exif)
    block, _ = await fit_image("It", file.getvalue())
    seen = Image.open(io.BytesIO(base64.b64decode(block["data"]))).convert("L")
    assert seen.size == (32, 64) and seen.getpixel((16, 8)) < 9 < 246 < seen.getpixel((16, 56))
