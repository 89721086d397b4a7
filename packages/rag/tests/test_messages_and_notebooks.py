import json
from base64 import b64encode
from email.message import EmailMessage

import pytest

from agentskit.rag import UnreadableFile


def build_message(subject, body, **content_options):
    message = EmailMessage()
    message["Subject"], message["From"] = subject, "sales@example.com"
    message["Date"] = "Mon, 02 Mar 2026 09:00:00 +0000"
    message.set_content(body, **content_options)
    return message


def test_each_message_is_cited_and_attachments_are_named(extract):
    message = build_message("Prüfung", "Plain copy")
    message.add_alternative("<p>Rich copy<p hidden>Preview", subtype="html")
    message.add_attachment(b"%PDF", "application", "pdf", filename="März.pdf")
    message.add_attachment(build_message("Order", "Привет", charset="koi8-r"))
    extracted = extract("a.eml", message.as_bytes())
    sender_and_date = "from sales@example.com on Mon, 02 Mar 2026 09:00:00 +0000"
    assert extracted.get_citation("Rich copy") == f'a.eml, message "Prüfung" {sender_and_date}'
    assert extracted.get_citation("Привет") == f'a.eml, message "Order" {sender_and_date}'
    assert "Plain copy" not in extracted.text
    assert extracted.omissions == ["hidden text", 'attachment "März.pdf"']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_message_saved_by_an_editor_gives_the_same_text(extract, encoding):
    source = "From: Zoë\r\nSubject: Café\r\n\r\nIt costs 9 €.\r\n".encode(encoding)
    assert extract("a.eml", source).lines == ["Subject: Café", "From: Zoë", "It costs 9 €."]


@pytest.mark.parametrize(("charset", "expected"), [("iso-8859-1", "9 €"), ("us-ascii", "9 \ufffd")])
def test_a_body_is_decoded_by_its_declared_charset(extract, charset, expected):
    source = f"From: Ann\nContent-Type: text/plain; charset={charset}\n\n9 €".encode("cp1252")
    assert extract("a.eml", source).lines[-1] == expected


@pytest.mark.parametrize(
    ("charset", "encoding", "subject"),
    [
        ("Shift_JIS", "cp932", "髙橋①"),
        ("gb2312", "gbk", "镕"),
        ("ks_c_5601-1987", "cp949", "똠"),
        ("ISO-8859-1", "cp1252", "“5 €”"),
    ],
)
def test_a_header_charset_is_resolved_like_a_body_charset(extract, charset, encoding, subject):
    source = f"Subject: =?{charset}?B?{b64encode(subject.encode(encoding)).decode()}?=\n\nHello"
    assert extract("a.eml", source).lines[0] == f"Subject: {subject}"


def test_a_file_without_headers_is_refused(extract):
    with pytest.raises(UnreadableFile, match="no headers"):
        extract("a.eml", "Just some text.")


def test_a_notebook_is_cited_by_cell_with_its_outputs(extract):
    table = "<table><tr><th><th>price<tr><th>tea<td>2</table>"
    outputs = [
        {"output_type": "stream", "text": ["\x1b[31mloaded\x1b[0m\n"]},
        {"output_type": "execute_result", "data": {"text/html": [table], "text/plain": "..."}},
        {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
        {"output_type": "error", "ename": "KeyError", "evalue": "'jam'", "traceback": []},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Prices\n", "Per kilogram."]},
        {"cell_type": "code", "source": "", "outputs": []},
        {"cell_type": "code", "source": "# not a heading\nload()", "outputs": outputs},
    ]
    extracted = extract("a.ipynb", json.dumps({"cells": cells}))
    assert extracted.get_citation("load()") == "a.ipynb, cell 3"
    assert extracted.chunks[-1].metadata["heading"] == "Prices"
    assert extracted.text.endswith(
        "loaded\n|  | price |\n| --- | --- |\n| tea | 2 |\nKeyError: 'jam'"
    )
    assert extracted.omissions == ["pictures in cell 3"]
