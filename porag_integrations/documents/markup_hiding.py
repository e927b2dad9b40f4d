"""Taking out of Markdown and reStructuredText what their pages do not show. Lines keep their numbers."""

import re
from collections.abc import Callable
from itertools import accumulate

from markdown_it import MarkdownIt

from .limits import Limits

_CODE_SPAN = re.compile(r"\\[`<~]|(?<!`)(`+)(?!`)(?:(?!\n\n).){1,2000}?(?<!`)\1(?!`)", re.DOTALL)
_UNSHOWN = re.compile(
    r"<!--(?:(?!<!--).)*?-->"
    r"|(?<!~)~~(?![\s~])(?:(?!\n\n|~~).)+(?<![\s~])~~(?!~)"
    r"|^ {0,3}\[[^\]\n]*\]: *(?:#|<>) +[(\"'][^\n]*",
    re.DOTALL | re.MULTILINE,
)
_MAY_BE_HIDDEN = re.compile(
    r"<(del|s|strike|dialog|template|script|style|\w+(?=\s[^<>]*\b(?:style|hidden|color|bgcolor)\b))(\s[^<>]*)?>",
    re.IGNORECASE,
)
# Not a directive, a link's target, a substitution or a footnote.
_RST_COMMENT = re.compile(
    r"(?<![^\n]\n)^\.\.(?: +(?![ _|\[]|[\w:+.-]+ ?::)[^\n]+|(?=\n[ \t]+\S))(?:\n+[ \t]+[^\n]*)*", re.MULTILINE
)


def _line_ends(text: str) -> str:
    return "\n" * text.count("\n")


def _without_code(text: str) -> str:
    """The same length, with a dot for every character of code, in which nothing is markup."""
    offsets = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))
    pieces, position = [], 0
    for token in MarkdownIt().disable("inline").parse(text):
        if token.type in ("fence", "code_block") and token.map:
            start, end = offsets[token.map[0]], min(offsets[token.map[1]], len(text))
            pieces += [text[position:start], re.sub(".", ".", text[start:end])]
            position = end
    return _CODE_SPAN.sub(lambda span: "." * len(span[0]), "".join([*pieces, text[position:]]))


def _element_end(text: str, opening: re.Match[str]) -> int | None:
    depth = 0
    for tag in re.compile(rf"<(/?){opening[1]}(\s[^<>]*)?>", re.IGNORECASE).finditer(text, opening.start()):
        if not (depth := depth + (-1 if tag[1] else 1)):
            return tag.end()
    return None


def _shown_of_element(markup: str, tag: str, limits: Limits) -> str:
    from .html import read_html

    if tag.lower() in ("script", "style", "template"):
        return _line_ends(markup)
    blocks, _, has_hidden_text = read_html(markup, limits)
    return (
        " ".join(block.text.replace("\n", " ") for block in blocks) + _line_ends(markup)
        if has_hidden_text
        else markup
    )


def _rewritten(
    text: str, pattern: re.Pattern[str], rewrite: Callable[[str, re.Match[str]], tuple[int, str]]
) -> str:
    """`rewrite` gives the end of what a match outside code begins, and the text to put there."""
    pieces, position = [], 0
    for found in pattern.finditer(_without_code(text)) if pattern.search(text) else ():
        if found.start() >= position:
            pieces.append(text[position : found.start()])
            position, replacement = rewrite(text, found)
            pieces.append(replacement)
    return "".join([*pieces, text[position:]])


def shown_markdown(text: str, limits: Limits) -> str:
    def element(text: str, opening: re.Match[str]) -> tuple[int, str]:
        if (end := _element_end(opening.string, opening)) is None:
            return opening.start(), ""
        return end, _shown_of_element(text[opening.start() : end], opening[1], limits)

    text = _rewritten(
        text, _UNSHOWN, lambda text, found: (found.end(), _line_ends(text[found.start() : found.end()]))
    )
    return _rewritten(text, _MAY_BE_HIDDEN, element)


def shown_rst(text: str) -> str:
    return _RST_COMMENT.sub(lambda comment: _line_ends(comment[0]), text)
