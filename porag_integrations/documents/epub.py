"""The chapters of an EPUB book, in reading order."""

from ..errors import PoragError
from .archive import Archive
from .decoding import decode
from .document import Document, from_blocks, placed
from .html import html_blocks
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
    blocks = []
    for number, chapter in enumerate(chapters, 1):
        blocks += placed(html_blocks(decode(archive.read(chapter)).text, limits, css)[0], chapter=number)
    return from_blocks(blocks, archive.title(listing))
