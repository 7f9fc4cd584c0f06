import base64
import io
import json
import random

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from support.daemon import of_kind


def picture(size, kind="PNG", mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def seen(model):
    return Image.open(io.BytesIO(base64.b64decode(model.requests[-1].images[-1])))


def pdf(*texts, password=None):
    writer = PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})
    for text in texts:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        stream.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_images_are_scaled_only_where_they_must_be(scratch, tools, model):
    small = picture((300, 200), "JPEG")
    scratch.write("small.jpg", small)
    assert tools.ok("Read", file_path="small.jpg") == "[small.jpg: image/jpeg]"
    assert model.requests[-1].images == [base64.b64encode(small).decode()]

    scratch.write("wide.png", picture((4000, 1000), mode="RGBA", colour=(0, 0, 0, 0)))
    assert "image/png, scaled from 4000x1000 to 2000x500" in tools.ok("Read", file_path="wide.png")
    assert (seen(model).size, seen(model).getpixel((0, 0))[3]) == ((2000, 500), 0)

    noise = Image.frombytes("RGB", (1300, 1100), random.Random(1).randbytes(1300 * 1100 * 3))
    noise.save(scratch.project / "noise.png", compress_level=0)
    assert "image/jpeg, compressed" in tools.ok("Read", file_path="noise.png")
    assert len(model.requests[-1].images[-1]) < 5_000_000 and seen(model).size == (1300, 1100)


def test_a_scaled_image_looks_as_it_did(scratch, tools, model):
    exif = Image.Exif()
    exif[0x0112] = 6  # the phone was held upright
    scratch.write("photo.jpg", picture((4000, 1000), "JPEG", exif=exif))
    assert "from 1000x4000 to 500x2000" in tools.ok("Read", file_path="photo.jpg")
    scratch.write("grey.png", picture((2100, 10), mode="I;16", colour=0x8000))
    tools.ok("Read", file_path="grey.png")
    assert seen(model).getpixel((5, 5)) == (128, 128, 128)
    later = [Image.new("RGB", (9, 9), "blue")]
    scratch.write("a.gif", picture((9, 9), "GIF", save_all=True, append_images=later))
    assert "first frame" in tools.ok("Read", file_path="a.gif")
    assert seen(model).getpixel((0, 0))[:3] == (255, 0, 0)


def test_an_attached_image_is_scaled_and_judged_by_its_bytes(scratch, model):
    attachments = [
        {"type": "image", "mediaType": "image/gif", "data": base64.b64encode(data).decode()}
        for data in (picture((100, 3000)), b"no image")
    ]
    events = scratch.daemon().prompt("see", attachments=attachments)
    assert seen(model).size == (67, 2000) and b"image/gif" not in model.requests[0].raw
    [notice] = of_kind(events, "system/notice")
    assert "not a PNG" in notice["message"]


def test_a_pdf_is_read_by_page(secret, scratch, tools):
    scratch.write("a.pdf", pdf("one", f"two {secret}", "", "four", password=""))
    assert tools.ok("Read", file_path="a.pdf", limit=2) == (
        "[Page 1]\none\n[Page 2]\ntwo [masked secret]\n"
        "[Showed pages 1-2 of 4. Go on with offset=3.]"
    )
    scan, last = tools.ok("Read", file_path="a.pdf", pages="3-9").split("\n[Page 4]\n")
    assert scan.startswith("[Page 3]\n[No text.") and last == "four"
    assert "number of pages is 4" in tools.error("Read", file_path="a.pdf", offset=5)
    assert "like 3-5" in tools.error("Read", file_path="a.pdf", pages="1,3")
    scratch.write("long.pdf", pdf(*["word " * 2000] * 5))
    assert tools.ok("Read", file_path="long.pdf").endswith("1-2 of 5. Go on with offset=3.]")


@pytest.mark.parametrize(
    ("data", "problem"),
    [(pdf("a", password="x"), "needs a password"), (pdf("a")[:200], "a.pdf cannot be read")],
    ids=["locked", "cut"],
)
def test_a_pdf_that_cannot_be_read_says_why(scratch, tools, data, problem):
    scratch.write("a.pdf", data)
    assert problem in tools.error("Read", file_path="a.pdf")


PLOT = base64.b64encode(picture((2, 2))).decode()
NOTEBOOK = {
    "cells": [
        {"cell_type": "markdown", "id": "a", "metadata": {}, "source": ["# Café\n", "Notes"]},
        {
            "cell_type": "code",
            "execution_count": 3,
            "id": "b",
            "metadata": {"tags": ["slow"]},
            "outputs": [
                {"name": "stdout", "output_type": "stream", "text": ["10%\r", "100%\n"]},
                {"data": {"image/png": PLOT + "\n"}, "metadata": {}, "output_type": "display_data"},
                {"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m: 1"]},
            ],
            "source": ['x = "a"\n', "print(x)"],
        },
    ],
    "metadata": {"kernelspec": {"name": "python3"}},
    "nbformat": 4,
    "nbformat_minor": 5,
}


def saved(document, indent=1):
    return json.dumps(document, indent=indent, ensure_ascii=False) + "\n"


def test_a_notebook_is_read_by_cell(scratch, tools, model):
    scratch.write("n.ipynb", "\ufeff" + saved(NOTEBOOK))
    assert tools.ok("Read", file_path="n.ipynb").startswith(
        '# %% markdown id=a\n# Café\nNotes\n# %% code id=b\nx = "a"\nprint(x)\n'
        "<output>\n100%\n[image]\nKeyError: 1\n</output>\n[Edit cells"
    )
    assert model.requests[-1].images == [PLOT]
    assert "cells 1-1 of 2" in tools.ok("Read", file_path="n.ipynb", limit=1)
    assert model.requests[-1].images == [PLOT]
    assert "number of cells is 2" in tools.error("Read", file_path="n.ipynb", offset=3)
    scratch.write("merge.ipynb", "<<<<<<< HEAD\n")
    assert tools.ok("Read", file_path="merge.ipynb") == "1\t<<<<<<< HEAD"


@pytest.mark.parametrize("indent", [1, 2])
def test_editing_a_cell_changes_nothing_else(scratch, tools, indent):
    text = saved(NOTEBOOK, indent).replace("\n", "\r\n")
    path = scratch.write("n.ipynb", text.encode())
    tools.ok("Edit", file_path="n.ipynb", old_string='"a"\nprint(x)', new_string='"b"\nprint(x)')
    tools.ok("Edit", file_path="n.ipynb", old_string='"name": "python3"', new_string='"name": "r"')
    assert path.read_bytes().decode() == text.replace('\\"a\\"', '\\"b\\"').replace("python3", "r")


def test_a_notebook_shows_rich_outputs_and_pasted_images(scratch, tools, model):
    forms = [
        {"text/html": ["<b>Styled</b>"], "text/plain": ["<pandas.io.Styler at 0x7f00>"]},
        {"text/html": "<b>Long</b>", "text/plain": "Short"},
        {"text/latex": "$x^2$", "text/plain": "<IPython.core.display.Math object>"},
        {"application/json": {"a": 1}, "text/plain": "<IPython.core.display.JSON object>"},
        {"text/html": "<script>draw()</script>", "text/plain": "<Map at 0x7f00>"},
    ]
    notes, code = NOTEBOOK["cells"]
    cells = [
        notes | {"attachments": {"a.png": {"image/png": PLOT}}},
        code | {"outputs": [{"output_type": "display_data", "data": each} for each in forms]},
    ]
    scratch.write("n.ipynb", saved(NOTEBOOK | {"cells": cells}))
    shown = '<output>\n**Styled**\nShort\n$x^2$\n{"a": 1}\n<Map at 0x7f00>\n</output>'
    assert shown in tools.ok("Read", file_path="n.ipynb")
    assert model.requests[-1].images == [PLOT]


def test_cells_are_added_retyped_and_deleted(scratch, tools):
    path = scratch.write("n.ipynb", saved(NOTEBOOK))

    def edit(old, new):
        tools.ok("Edit", file_path="n.ipynb", old_string=old, new_string=new)
        return json.loads(path.read_text())["cells"]

    first, added, last = edit("Notes\n", "Notes\n# %% code\nimport os\nos\n")
    assert [first, last] == NOTEBOOK["cells"] and added.pop("id") not in "ab"
    empty = {"execution_count": None, "metadata": {}, "outputs": []}
    assert added == {"cell_type": "code", **empty, "source": ["import os\n", "os"]}
    assert list(edit("code id=b", "raw id=b")[2]) == ["cell_type", "id", "metadata", "source"]
    assert len(edit("# %% markdown id=a\n# Café\nNotes\n", "")) == 2

    tools.ok("Write", file_path="new.ipynb", content="# %% markdown\nHi\n# %% code\n1\n")
    cells = json.loads((scratch.project / "new.ipynb").read_text())["cells"]
    assert [(c["cell_type"], c["source"]) for c in cells] == [("markdown", ["Hi"]), ("code", ["1"])]
