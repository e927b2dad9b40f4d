"""The sentences of a text that assert something, each in a form that can be checked alone."""

import re
from dataclasses import dataclass

from ..text.words import find_words, sentence_ranges, terms

_BULLET = re.compile(r"(?:[-*+•>]|\d{1,2}[.)]|step \d+[:.])\s+", re.I)
_LIST_NUMBER = re.compile(r"^\d{1,2}\.$|: 1\.$")  # Of a list that runs on within a line.
_HEADING = re.compile(r"#{1,6} .*|\*\*[^*]*\*\*:?|```\w*|[\s|:=-]*")
_COURTESY = re.compile(
    r"(?:sure|certainly|of course|ok(?:ay)?|great question)\W*$|(?:i )?hope (?:this|that)"
    r"|(?:please )?let me know|feel free to ask|if you have any (?:\w+ )?questions|i'd be happy|thank you"
    r"|you're welcome|good luck",
    re.I,
)
_TEXTS = r"(?:passages?|documents?|texts?|context|sources?|facts?|information)"
_GIVEN = r"(?:the |these |this )?(?:given |provided |above )?"
_ATTRIBUTION = re.compile(
    rf"(?:according to|based on|as (?:\w+ ){{0,2}}in) {_GIVEN}{_TEXTS}(?: given| provided)?(?: \d+)?,?\s*"
    rf"|{_GIVEN}{_TEXTS}(?: \d+)? (?:also )?"
    r"(?:states?|says?|mentions?|suggests?|explains?|notes?|describes?|provides? information (?:on|about))"
    r"(?: that)?\s+"
    r"|\bit is (?:also )?(?:mentioned|stated|noted) that\s+|^(?:therefore|so|in summary|overall|note)[,:]\s+"
    r"|\s*[(\[](?:(?:ref|source|see|from):? )?(?:passages? )?"
    r"\d{1,2}(?:(?:,| and| &) ?(?:passage )?\d{1,2})*[)\]]"
    r"|^(?:the )?answer(?: is|:)\s+|\*\*|`",
    re.I,
)
_YES_OR_NO = re.compile(r"(yes|no)(?:[,.!:;]\s*|$)", re.I)
_WH_PHRASE = re.compile(
    r"\b(?:how (?:many|much|long|old|often|far)|(?:what|which) (?:year|kind of|type of)"
    r"|who|whom|whose|what|which|when|where|why|how)\b\s*(?:(?:do|does|did)\b\s*)?",
    re.I,
)
_AUXILIARY = re.compile(
    r"(?:is|are|was|were|do|does|did|can|could|may|must|should|will|would|has|have)\b", re.I
)
_FRONTED = re.compile(
    rf"(?P<preposition>in|on|at|from|to|for|by) (?:which|what) (?:\w+ ){{1,2}}?"
    rf"{_AUXILIARY.pattern} (?P<rest>.+)",
    re.I,
)
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|can|must|may|will|should|do|does|did)\b", re.I)
_MAX_FRAGMENT_WORDS = 6
_PRONOUNS = ("he", "she", "it", "they", "his", "her", "its", "their")


@dataclass(frozen=True)
class Statement:
    """`text` is what must hold, or with `is_denied` what must not. `about` helps to find the evidence."""

    text: str
    start: int = 0
    end: int = 0
    about: str = ""
    is_denied: bool = False
    answer: str = ""  # The few words that were put into the question to make `text`.


def find_statements(text: str, question: str = "") -> list[Statement]:
    statements: list[Statement] = []
    for start, end in sentence_ranges(text):
        if bullet := _BULLET.match(text, start, end):
            start = bullet.end()
        sentence = text[start:end]
        plain = _ATTRIBUTION.sub("", sentence).strip()
        if _asserts_nothing(sentence, plain):
            continue
        if not statements and question and not bullet:
            statements.append(_first(plain, start, end, question))
        elif terms(plain) and not _LIST_NUMBER.search(plain):
            leans_back = statements and plain.split()[0].lower() in _PRONOUNS
            statements.append(Statement(plain, start, end, statements[-1].text if leans_back else ""))
    return statements


def _asserts_nothing(sentence: str, plain: str) -> bool:
    if not find_words(plain) or plain.endswith((":", "?", "：", "？")):
        return True
    return bool(_HEADING.fullmatch(sentence) or _COURTESY.match(plain))


def _first(sentence: str, start: int, end: int, question: str) -> Statement:
    """A short answer, or a yes or a no, means something only together with its question."""
    asked = question.strip().rstrip("?？ ")
    if verdict := _YES_OR_NO.match(sentence):
        rest = sentence[verdict.end() :]
        if len(terms(rest)) >= 2:
            return Statement(rest[0].upper() + rest[1:], start, end, question)
        # The entailment model reads a question with a full stop as the statement that it asks about.
        return Statement(f"{asked}.", start, end, is_denied=verdict[1].lower() == "no")
    is_fragment = len(find_words(sentence)) <= _MAX_FRAGMENT_WORDS and not _VERB.search(sentence)
    repeats_question = len(set(terms(sentence)) & set(terms(asked))) >= 2
    if not is_fragment or repeats_question:
        return Statement(sentence, start, end, question)
    answer = sentence.rstrip(". ")
    return Statement(as_statement(asked, answer), start, end, answer=answer)


def as_statement(question: str, answer: str) -> str:
    """The answer takes the question word's place, or follows: "Ada built it.", "it built 1902."."""
    asked = question.strip().rstrip("?？ ")
    if fronted := _FRONTED.fullmatch(asked):  # "In which town was she born?"
        return f"{fronted['rest']} {fronted['preposition'].lower()} {answer}."
    if (wh := _WH_PHRASE.search(asked)) is None:
        return f"{asked}: {answer}."
    before, after = asked[: wh.start()], asked[wh.end() :]
    if before or wh[0].lower().strip() in ("who", "what", "which"):
        return " ".join(f"{before} {answer} {after}".split()) + "."
    if auxiliary := _AUXILIARY.match(after):
        after = after[auxiliary.end() :]
    return f"{after.strip()} {answer}."
