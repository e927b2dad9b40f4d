"""The chapters of an EPUB book, in reading order."""

from ..errors import PoragError
from .archive import Archive
from .decoding import decode
from .document import Document, from_blocks, placed
from .html import read_html
from .limits import Limits


def load_epub(data: bytes, limits: Limits) -> Document:
    archive = Archive(data, "EPUB", limits)
    listing = archive.xml("META-INF/container.xml").find(".//rootfile").get("full-path")
    package = archive.xml(listing)
    members = {item.get("id"): archive.resolve(listing, item.get("href")) for item in package.iter("item")}
    chapters = [
        members[item.get("idref")] for item in package.iter("itemref") if item.get("idref") in members
    ]
    if "META-INF/encryption.xml" in archive:
        # Books that are free to read often encrypt their fonts.
        locked = archive.xml("META-INF/encryption.xml").iter("CipherReference")
        if any(archive.resolve("", item.get("URI", "")) in chapters for item in locked):
            raise PoragError("an encrypted EPUB")
    sheets = [member for member in members.values() if member.endswith(".css") and member in archive]
    css = "\n".join(archive.read(sheet).decode(errors="replace") for sheet in sheets)
    pages = [read_html(decode(archive.read(chapter)).text, limits, css) for chapter in chapters]
    blocks = [block for number, page in enumerate(pages, 1) for block in placed(page.blocks, chapter=number)]
    document = from_blocks(blocks, archive.title(listing))
    return document.hiding() if any(page.has_hidden_text for page in pages) else document
