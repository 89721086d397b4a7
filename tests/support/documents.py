"""An embedder that needs no model, and documents as office programs write them."""

import re
import zlib
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile


class WordEmbedder:
    """Counts words into buckets. It records its texts, and fails on those that `refuse` finds."""

    def __init__(self, model="test:words"):
        self.model = model
        self.embedded = []
        self.refuse = {}

    async def embed(self, texts, /, *, query=False):
        for word, error in self.refuse.items():
            if any(word in text for text in texts):
                raise error
        if not query:
            self.embedded += texts
        return [word_vector(text) for text in texts]


def word_vector(text):
    vector = [0.01] + [0.0] * 255
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 256] += 1.0
    return vector


def pdf(*pages, password=None, bookmarks=()):
    """A PDF with these pages. `None` is a page with only a picture, as a scanner makes."""
    from fpdf import FPDF
    from PIL import Image

    document = FPDF()
    document.set_font("helvetica")
    if password:
        document.set_encryption(owner_password="owner", user_password=password)
    for number, text in enumerate(pages, 1):
        document.add_page()
        if number in bookmarks:
            document.start_section(bookmarks[number])
        if text is None:
            document.image(Image.new("L", (20, 20)))
        else:
            document.multi_cell(0, 6, text)
    return bytes(document.output())


def docx(fill):
    """A Word file, after `fill(document)`."""
    from docx import Document

    document = Document()
    fill(document)
    return save_to_bytes(document)


def save_to_bytes(document):
    """The file of a python-docx, python-pptx or openpyxl document."""
    file = BytesIO()
    document.save(file)
    return file.getvalue()


def replace_parts(package, parts):
    """A copy of the ZIP archive `package`, which may be `None`, with `parts` written over it."""
    contents, file = {}, BytesIO()
    if package:
        with ZipFile(BytesIO(package)) as archive:
            contents = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in (contents | parts).items():
            archive.writestr(name, content)
    return file.getvalue()


def build_pdf(content, *, page="", catalog="", font="", objects=()):
    """A one-page PDF from its content stream, with font /F1. `objects` are numbered from 6."""
    bodies = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 400 400] /Contents 4 0 R "
        f"/Resources << /Font << /F1 5 0 R >> >> {page} >>",
        build_pdf_stream(content),
        f"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica {font} >>",
        *objects,
    ]
    text, offsets = "%PDF-1.7\n", []
    for number, body in enumerate(bodies, 1):
        offsets.append(len(text))
        text += f"{number} 0 obj\n{body}\nendobj\n"
    entries = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    size = len(bodies) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n0000000000 65535 f \n{entries}{trailer}".encode("ascii")


def build_pdf_stream(content):
    return f"<< /Length {len(content)} >>\nstream\n{content}\nendstream"
