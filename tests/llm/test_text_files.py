"""Text files as spreadsheets save them and browsers label them."""

from base64 import b64encode

import pytest

from agents_app.llm.attachments import content_of

TABLE = "item;price\n" + "Café “Noir”;£5\n" * 50


def read(data, media_type, name="prices.CSV"):
    url = f"data:;base64,{b64encode(data).decode()}"
    return content_of({"type": "file", "mediaType": media_type, "filename": name, "url": url})


@pytest.mark.parametrize(
    "media_type", ["text/csv", "application/vnd.ms-excel", "application/octet-stream", ""]
)
def test_every_form_of_a_table_reads_the_same(media_type):
    saved = [TABLE.replace("\n", "\r\n").encode(each) for each in ("utf-8", "utf-8-sig", "cp1252", "utf-16")]
    for data in [*saved, f"\ufeff{TABLE}".encode("utf-16-be"), TABLE.replace("\n", "\r").encode()]:
        assert read(data, media_type) == f"The attached file prices.CSV reads:\n\n{TABLE}"


def test_a_real_workbook_is_only_named():
    assert "cannot open: a.xls" in read(b"\xd0\xcf\x11\xe0\xa1\xb1", "application/vnd.ms-excel", "a.xls")
