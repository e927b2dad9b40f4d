"""The ZIP of XML files that Office, OpenDocument and EPUB files are."""

import io
import posixpath
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree

from ..errors import PoragError
from .document import one_line
from .limits import Limits

Element = Any
_OFFICE_FOLDERS = {"word": "DOCX", "xl": "XLSX", "ppt": "PPTX"}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def drop_namespaces(root: Element) -> None:
    """Strict and transitional Office files differ in little else."""
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2]
        for name, value in element.items():
            if name.startswith("{"):
                # A link's r:id often stands beside a plain id.
                prefix = "link-" if "/relationships}" in name else ""
                element.set(prefix + name.rpartition("}")[2], value)


def whole_number(text: str | None, default: int = 1) -> int:
    return int(text) if text and text.strip().isdecimal() else default


class Archive:
    def __init__(self, data: bytes, kind: str, limits: Limits) -> None:
        if data.startswith(_OLE_SIGNATURE):
            raise PoragError(f"an encrypted {kind} file, or the older binary format under a new extension")
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except zipfile.BadZipFile as error:
            raise PoragError(f"a truncated or damaged {kind} file") from error
        # zipfile stops at the size that a member declares, so a false one gains nothing.
        limits.enforce("unpacked_bytes", sum(member.file_size for member in self._zip.infolist()))
        self._kind = kind
        self._members = {name.replace("\\", "/").lower(): name for name in self._zip.namelist()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def read(self, name: str) -> bytes:
        if name not in self:
            raise PoragError(f"a damaged {self._kind} file, or another format: it has no {name}")
        return self._zip.read(self._members[name.lower()])

    def xml(self, name: str) -> Element:
        parser = etree.XMLParser(
            resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True
        )
        try:
            root = etree.fromstring(self.read(name), parser)
        except etree.XMLSyntaxError as error:
            if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
                raise MemoryError from error
            raise PoragError(f"a damaged {self._kind} file: {name}: {error.msg}") from error
        drop_namespaces(root)
        return root

    def resolve(self, base: str, target: str) -> str:
        """The member that a link in the member `base` leads to."""
        return posixpath.normpath(posixpath.join("/", posixpath.dirname(base), unquote(target))).lstrip("/")

    def links(self, part: str = "", kind: str = "") -> dict[str, str]:
        """The members that an Office part links to, by id. Like Office, we pass over links to nothing."""
        listing = posixpath.join(posixpath.dirname(part), "_rels", f"{posixpath.basename(part)}.rels")
        links = self.xml(listing) if listing in self else []
        wanted = [link for link in links if not kind or link.get("Type", "").endswith(f"/{kind}")]
        targets = {link.get("Id"): self.resolve(part, link.get("Target", "")) for link in wanted}
        return {link_id: target for link_id, target in targets.items() if target in self}

    def main_part(self, usual: str) -> str:
        main = next(iter(self.links(kind="officeDocument").values()), usual)
        if (kind := _OFFICE_FOLDERS.get(posixpath.dirname(main), self._kind)) != self._kind:
            raise PoragError(f"its format is {kind}, despite its extension")
        return main

    def title(self, member: str = "docProps/core.xml") -> str | None:
        title = one_line(self.xml(member).findtext(".//title")) if member in self else None
        return None if title in ("Word Document", "PowerPoint Presentation", "Unknown Title") else title
