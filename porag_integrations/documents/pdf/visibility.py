"""Which of a page's characters can be seen.

Colour, transparency, clipping, layers and whatever is drawn on top all decide that, so PDFium draws the
page with its text and without. A character is seen if it changes the picture.
"""

import ctypes
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pypdfium2.raw as pdfium

from ..legibility import LEAST_CONTRAST, SMALLEST_POINTS

Box = tuple[float, float, float, float]  # Left, bottom, right, top.
_PIXELS_A_POINT, _MOST_PIXELS = 1.5, 3_000
# Texts that overlap are drawn apart, or the one on top would vouch for one that is painted over.
_MOST_DRAWINGS, _OVERLAP = 4, 0.3
# No channel of a box that blacks something out is lighter.
_DARK = 48
_LAST_LATIN = 0x24F
_ICONS = (pdfium.FPDF_ANNOT_TEXT, pdfium.FPDF_ANNOT_FILEATTACHMENT, pdfium.FPDF_ANNOT_POPUP)


class _Character(NamedTuple):
    place: int
    code: int
    box: Box


class _Canvas:
    def __init__(self, page: Any) -> None:
        self._page = page
        self._left, bottom, right, self._top = page.get_bbox()
        self._scale = min(_PIXELS_A_POINT, _MOST_PIXELS / max(right - self._left, self._top - bottom, 1))

    def drawn(self) -> Any:
        upright = -self._page.get_rotation() % 360
        return self._page.render(self._scale, upright, may_draw_forms=False).to_numpy()[..., :3].copy()

    def area(self, box: Box) -> tuple[slice, slice]:
        """Empty for a box that is off the page."""
        left, right = (box[0] - self._left) * self._scale, (box[2] - self._left) * self._scale
        bottom, top = (self._top - box[1]) * self._scale, (self._top - box[3]) * self._scale
        if right <= 0 or bottom <= 0:
            return slice(0), slice(0)
        return slice(max(int(top), 0), math.ceil(bottom)), slice(max(int(left), 0), math.ceil(right))


def _texts(text_page: Any) -> list[tuple[Any, list[_Character]]]:
    """Each text object, with those of its characters that are not blank."""
    objects, characters = {}, defaultdict(list)
    left, right, bottom, top = (ctypes.c_double() for _ in range(4))
    for place in range(pdfium.FPDFText_CountChars(text_page)):
        code = pdfium.FPDFText_GetUnicode(text_page, place)
        if code in (0x20, 0xA0, 0x09, 0x0A, 0x0D) or not (
            found := pdfium.FPDFText_GetTextObject(text_page, place)
        ):
            continue
        pdfium.FPDFText_GetCharBox(text_page, place, left, right, bottom, top)
        objects[key := ctypes.addressof(found.contents)] = found
        characters[key].append(_Character(place, code, (left.value, bottom.value, right.value, top.value)))
    return [(found, characters[key]) for key, found in objects.items()]


def _drawings(texts: list[tuple[Any, list[_Character]]], canvas: _Canvas, shape: Any) -> list[list[Any]]:
    """Groups of texts, such that those in one hardly overlap."""
    groups: list[list[Any]] = [[] for _ in range(_MOST_DRAWINGS)]
    taken = np.zeros((_MOST_DRAWINGS, *shape), bool)
    for text in texts:
        lefts, bottoms, rights, tops = zip(*(character.box for character in text[1]), strict=True)
        area = canvas.area((min(lefts), min(bottoms), max(rights), max(tops)))
        free = (
            n for n, mask in enumerate(taken) if np.count_nonzero(mask[area]) <= _OVERLAP * mask[area].size
        )
        number = next(free, _MOST_DRAWINGS - 1)
        taken[number][area] = True
        groups[number].append(text)
    return [group for group in groups if group]


def _extent(character: _Character) -> float:
    left, bottom, right, top = character.box
    return max(right - left, top - bottom)


def _is_tiny(characters: list[_Character]) -> bool:
    """A capital is about 0.7 of its font's size, and a dot may be any size."""
    is_small = all(_extent(character) < 0.6 * SMALLEST_POINTS for character in characters)
    has_letters = any(chr(min(character.code, 0x10FFFF)).isalnum() for character in characters)
    return has_letters and is_small and any(map(_extent, characters))


def _unseen(found: Any, characters: list[_Character], changes: Any, canvas: _Canvas) -> list[_Character]:
    if pdfium.FPDFTextObj_GetTextRenderMode(found) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE or _is_tiny(
        characters
    ):
        return characters
    # For other scripts this machine may have no font, though the reader's has.
    is_embedded = pdfium.FPDFFont_GetIsEmbedded(pdfium.FPDFTextObj_GetFont(found)) == 1
    drawable = [
        one for one in characters if one.box[0] < one.box[2] and (is_embedded or one.code <= _LAST_LATIN)
    ]
    seen = [np.count_nonzero(changes[canvas.area(one.box)]) > 0 for one in drawable]
    if drawable and not any(seen) and 2 * len(drawable) > len(characters):
        return characters
    if all(seen):
        return []
    unseen = []
    for number, character in enumerate(drawable):
        neighbours = seen[max(number - 1, 0) : number] + seen[number + 1 : number + 2]
        if seen[number]:  # The tail of a "y" may stick out from under a box.
            is_unseen = len(neighbours) == 2 and not any(neighbours)
        else:  # A dot may be too fine to change a pixel.
            is_unseen = chr(min(character.code, 0x10FFFF)).isalnum() or not all(neighbours)
        if is_unseen:
            unseen.append(character)
    return unseen


def _move_icons_away(page: Any) -> None:
    """A note's icon covers a word or two, but a reader can move it."""
    for number in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, number)
        if pdfium.FPDFAnnot_GetSubtype(annotation) in _ICONS:
            pdfium.FPDFAnnot_SetRect(annotation, pdfium.FS_RECTF())
        pdfium.FPDFPage_CloseAnnot(annotation)


def _is_within(box: Box, pictures: list[Box]) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return any(left <= x <= right and bottom <= y <= top for left, bottom, right, top in pictures)


def unseen_characters(page: Any, text_page: Any, pictures: list[Box]) -> set[int]:
    """Their places in `text_page`. A scan's layer of recognised text counts as seen, unless blacked out."""
    if not (texts := _texts(text_page)):
        return set()
    _move_icons_away(page)
    canvas, unseen = _Canvas(page), []

    def show(some: list[Any], is_shown: bool) -> None:
        for found, _ in some:
            pdfium.FPDFPageObj_SetIsActive(found, is_shown)

    show(texts, False)
    bare = canvas.drawn()
    for group in _drawings(texts, canvas, bare.shape[:2]):
        show(group, True)
        drawn = canvas.drawn()
        show(group, False)
        changes = np.maximum(drawn, bare) - np.minimum(drawn, bare) >= LEAST_CONTRAST
        for found, characters in group:
            unseen += _unseen(found, characters, changes, canvas)
    show(texts, True)

    scanned = [character for character in unseen if _is_within(character.box, pictures)]
    places = {character.place for character in unseen}
    if len(scanned) > sum(len(characters) for _, characters in texts) - len(unseen):
        for place, _, (left, bottom, right, top) in scanned:
            # With a margin, or a bold letter's stem would pass for a black box.
            margin = 0.25 * max(top - bottom, 4)
            behind = bare[canvas.area((left - margin, bottom, right + margin, top))]
            if np.count_nonzero(behind >= _DARK) > 0.15 * behind.size:
                places.remove(place)
    return places
