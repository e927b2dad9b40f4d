"""The sentences of a text that assert something, each in a form that can be checked alone."""

import re
from dataclasses import dataclass, replace

from ..text.values import values_in
from ..text.words import find_words, sentence_ranges, terms

_BULLET = re.compile(r"(?:[-*+•>]|\d{1,2}[.)]|step \d+[:.])\s+", re.I)
_LIST_NUMBER = re.compile(r"\d{1,2}\.(?= *(?:\n|\S))|.*: 1\. +\S")  # Of a list that runs on within a line.
_HEADING = re.compile(r"#{1,6} .*|\*\*[^*]*\*\*:?|.*[:：]")
_FENCE = re.compile(r"(?:```+|~~~+)\w*")
_ASSENT = re.compile(r"(?:sure|certainly|of course|absolutely)( not)?(?=[,.!:;]|$)", re.I)
_COURTESY = re.compile(
    r"(?:(?:sure|certainly|of course|ok(?:ay)?|hello|hi|hi there|sorry)(?=[,.!:;]|$)"
    r"|great question|(?:i )?hope (?:this|that)"
    r"|(?:please )?let me know|feel free to ask|if you have any (?:\w+ )?questions|i'd be happy|thank you"
    r"|you're welcome|good luck)\b(?P<rest>[^,;:!]*)[,;:!]?\s*",
    re.I,
)
# Words that present an answer, and say nothing of its subject.
_PRESENTING = frozenset(
    terms(
        "follow following steps found summary answer question list ways options details points example "
        "instructions general key main brief based provided given information help helps ask asking need "
        "further anything else assistance know let please use several"
    )
)
_ANNOUNCES = re.compile(r"\b(?:here (?:is|are)|here's|these|following|as follows)\b", re.I)
_SOURCE_NUMBER = re.compile(r"(?<![\w\]])\[(\d{1,3})\]")
_TEXTS = r"(?:passages?|documents?|texts?|context|sources?|facts?|information)"
_GIVEN = r"(?:the |these |this )?(?:given |provided |above )?"
_ATTRIBUTION = re.compile(
    rf"(?:according to|based on|as (?:\w+ ){{0,2}}in) {_GIVEN}{_TEXTS}(?: given| provided)?(?: \d+)?,?\s*"
    rf"|{_GIVEN}{_TEXTS}(?: \d+)? (?:also )?"
    r"(?:states?|says?|mentions?|suggests?|explains?|notes?|describes?"
    r"|provides? (?:more )?(?:information|details) (?:on|about))"
    r"(?: that)?\s+"
    r"|\bit is (?:also )?(?:mentioned|stated|noted) that\s+|^(?:therefore|so|in summary|overall|note)[,:]\s+"
    r"|\s*(?:\[|\((?=[a-z]))(?:(?:ref|source|see|from):? )?(?:passages? )?"
    r"\d{1,2}(?:(?:,| and| &) ?(?:passage )?\d{1,2})*[)\]]"
    rf"|^{_TEXTS} \d+:\s*|^(?:the )?answer(?: is|:)\s+|\*\*|`",
    re.I,
)
_NAMED_FILE = re.compile(
    r",? ?\b(?:according to|as \w+ in) (?:the file )?`?([\w/-]+\.[a-z]\w{1,4})\b`?,?", re.I
)
_ONE_CLAUSE = r"(?:(?! (?:but|so|because|and (?:it|you|the|they)) )[^,;:])*"
# Only that the documents lack something. A further clause may assert anything.
_ADMISSION = re.compile(
    rf"(?:(?:however|unfortunately|but), )?{_GIVEN}{_TEXTS}(?: given| provided)? do(?:es)?(?: not|n't) "
    r"(?:\w+ly )?(?:say|state|mention|specify|give|provide|contain|include|list|name|explain)\b"
    rf"{_ONE_CLAUSE}"
    rf"|{_ONE_CLAUSE} (?:is|are) not (?:\w+ly )?\w+(?:ed|en) (?:in|by) "
    rf"{_GIVEN}{_TEXTS}(?: given| provided)?\.?"
    r"|(?:\w+, |i(?:'m| am) sorry, (?:but )?)?i (?:do not know|don't know|am unable to answer|cannot answer"
    rf"|(?:cannot|can't|could not|couldn't) find)\b{_ONE_CLAUSE}",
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
# "May I ...", "Is the Kestrel ...": the verb, and as much of the subject as can be told without a parser.
_INVERTED = re.compile(rf"^((?i:{_AUXILIARY.pattern})) ((?:(?:an?|the|my|our) )?\w+(?: [A-Z]\w*)*)")
_FRONTED = re.compile(
    rf"(?P<preposition>in|on|at|from|to|for|by) (?:which|what) (?:\w+ ){{1,2}}?"
    rf"{_AUXILIARY.pattern} (?P<rest>.+)",
    re.I,
)
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|can|must|may|will|should|do|does|did)\b", re.I)
_MAX_FRAGMENT_WORDS = 6
_MAX_LABEL_TERMS = 2  # A heading with no more new words than this, and no verb, only names what follows.
_PRONOUNS = ("he", "she", "it", "they", "his", "her", "its", "their")


@dataclass(frozen=True)
class Statement:
    """`text` is what must hold, or with `is_denied` what must not. `about` helps to find the evidence."""

    text: str
    start: int = 0
    end: int = 0
    about: str = ""
    is_denied: bool = False
    is_yes_or_no: bool = False  # If so, `text` is the question, put as a statement.
    short_answer: str = ""  # If there is one, `text` is the question with this put into it.
    answers_with: "Statement | None" = None  # The yes or the no that opens it, joined to the question.
    cites: tuple[int | str, ...] = ()  # The numbers of passages, or the files, that it is attributed to.
    copied: str = ""  # Sentences that the writer has given as its grounds. They are tried first.


def find_statements(text: str, question: str = "") -> list[Statement]:
    statements: list[Statement] = []
    for start, end in sentence_ranges(text):
        if bullet := _BULLET.match(text, start, end):
            start = bullet.end()
        sentence = text[start:end]
        cites = (*map(int, _SOURCE_NUMBER.findall(sentence)), *_NAMED_FILE.findall(sentence))
        plain = _ATTRIBUTION.sub("", _NAMED_FILE.sub("", sentence)).strip(" #")
        if not statements and _AUXILIARY.match(question) and (assent := _ASSENT.match(plain)):
            plain = ("No" if assent[1] else "Yes") + plain[assent.end() :]
        plain = _without_courtesy(plain)
        if _asserts_nothing(sentence, plain, question) or _is_table_header(text, start, end):
            continue
        if not statements and question and not bullet:
            statement = _first(plain, question)
        elif terms(plain) and not _is_list_number(text, start, end):
            leans_back = statements and plain.split()[0].lower() in _PRONOUNS
            statement = Statement(plain, about=statements[-1].text if leans_back else question)
        else:
            continue
        statements.append(replace(statement, start=start, end=end, cites=cites))
    return statements


def opens_with_admission(text: str) -> bool:
    """Whether its first sentence only says that the documents lack something."""
    return any(_ADMISSION.fullmatch(text[start:end]) for start, end in list(sentence_ranges(text))[:1])


def _is_table_header(text: str, start: int, end: int) -> bool:
    """The first row of a Markdown table, if it only names the columns."""
    line_above = text[:start].rstrip(" ").removesuffix("\n").rpartition("\n")[2]
    is_first_row = text.startswith("|", start) and "|" not in line_above
    is_data = re.match(r"[ \t]*\n[ \t]*\|(?![ :]*-)", text[end:])  # No rule follows it.
    return (
        is_first_row
        and not is_data
        and not _VERB.search(text, start, end)
        and not _has_figures(text[start:end])
    )


def _has_figures(text: str) -> bool:
    """Other than years, which often name columns."""
    return re.search(r"\d", re.sub(r"\b(?:19|20)\d\d\b", "", text)) is not None


def _is_list_number(text: str, start: int, end: int) -> bool:
    number = _LIST_NUMBER.match(text, start, end + 2)
    return number is not None and number.end() >= end


def _without_courtesy(sentence: str) -> str:
    while (courtesy := _COURTESY.match(sentence)) and len(set(terms(courtesy["rest"])) - _PRESENTING) < 2:
        sentence = sentence[courtesy.end() :]
    return sentence


def _asserts_nothing(sentence: str, plain: str, question: str) -> bool:
    if not find_words(plain) or plain.endswith(("?", "？")) or _FENCE.fullmatch(sentence):
        return True
    if _ADMISSION.fullmatch(plain):
        return True
    if not _HEADING.fullmatch(sentence) or plain.endswith(".") or _YES_OR_NO.match(plain):
        return False
    if any(not value.is_in(values_in(question)) for value in values_in(plain)):
        return False
    new = set(terms(plain)) - set(terms(question)) - _PRESENTING
    if _ANNOUNCES.search(plain) or (
        plain.endswith(":") and _PRESENTING.intersection(terms(plain)) and not new
    ):
        return len(new) <= _MAX_LABEL_TERMS
    is_whole_answer = sentence.endswith("**") and bool(question and new)
    return len(new) <= _MAX_LABEL_TERMS and not _VERB.search(plain) and not is_whole_answer


def _first(sentence: str, question: str) -> Statement:
    """A short answer, or a yes or a no, means something only together with its question."""
    asked = question.strip().rstrip("?？ ")
    if verdict := _YES_OR_NO.match(sentence):
        rest = sentence[verdict.end() :]
        yes_or_no = Statement(
            _INVERTED.sub(lambda start: f"{start[2]} {start[1].lower()}", asked) + ".",
            is_yes_or_no=True,
            is_denied=verdict[1].lower() == "no",
        )
        if len(terms(rest)) < 2 and not values_in(rest):
            return yes_or_no
        if len(terms(rest)) < 2 and not yes_or_no.is_denied:  # "Yes, until 2031."
            return Statement(f"{yes_or_no.text[:-1]} {rest}")
        is_closed = _AUXILIARY.match(asked) is not None
        return Statement(
            rest[0].upper() + rest[1:], about=question, answers_with=yes_or_no if is_closed else None
        )
    is_fragment = len(find_words(sentence)) <= _MAX_FRAGMENT_WORDS and not _VERB.search(sentence)
    repeats_question = len(set(terms(sentence)) & set(terms(asked))) >= 2
    if not is_fragment or repeats_question:
        return Statement(sentence, about=question)
    return Statement(as_statement(asked, sentence.rstrip(". ")), short_answer=sentence)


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
