"""What a message asks for: the question in it, whether it leans on earlier turns, and what kind it is.

The rules are English. A message in another language is a look-up, and is searched as written.
"""

import re

from ..text.words import find_words, terms

MAX_QUERY_CHARS = 600
# It runs to a blank line, or to the next label.
_LABELLED = re.compile(
    r"^[ \t#*]*(question|query|human|user)\**:[ \t*]*(\S.*(?:\n(?![\w #*]{1,24}:|[-=]{3})[ \t]*\S.*)*)",
    re.I | re.M,
)
_SPEAKER = re.compile(r"^[ \t#*]*(?:assistant|ai|bot|system)\**:", re.I | re.M)
_ERROR_LINE = re.compile(r"^.*(?:error|exception|fatal|failed).*$", re.I | re.M)

_PLEASANTRY = (
    r"hi|hello|hey|good (?:morning|afternoon|evening|night)|thanks|thank you|thx|cheers|bye|goodbye|see you"
    r"|ok|okay|great|cool|perfect|got it|how are you|who are you|what can you do|nice to meet you"
)
_FILLER = r"there|everyone|again|so much|very much|a lot|today|later|that helps|for (?:your|the) help"
_SMALL_TALK = re.compile(rf"(?:{_PLEASANTRY})(?: (?:{_PLEASANTRY}|{_FILLER}))*")
_REWORKING = frozenset(
    terms(
        "please make say tell explain write rewrite rephrase repeat translate summarise summarize "
        "shorten elaborate continue go give put answer reply shorter longer simpler simply briefly detail "
        "bullet points list table sentence words one two three mean sure sorry said last example plain "
        "english german french spanish italian portuguese dutch chinese japanese"
    )
)
_CONTINUES = re.compile(
    r"(?:(?:and|but|so|ok|okay),? )?(?:what|how) about\b|and (?!what|who|when|where|how)|same for\b"
)
# "It" that stands for nothing: "is it allowed to", "how long does it take to".
_EMPTY_IT = re.compile(
    r"\b(?:(?:is|was|would|will) it(?: be)?|it(?:'s| is| was)) (?:\w+ ){1,2}(?:to|that|if|whether)\b"
    r"|\bit (?:takes?|costs?) to\b",
    re.I,
)
_PRONOUNS = frozenset(["he", "she", "it", "they", "him", "her", "them", "his", "its", "their"])
_POINTING = frozenset(["this", "that", "these", "those", "there", "one", "ones", "other", "else", "instead"])
_MAX_TERMS_OF_FOLLOW_UP = 4  # A longer question names its own subject, and its pronouns refer to that.

_POLITE = r"(?:(?:please|can you|could you|briefly),? )*"
_SUMMARY = re.compile(
    rf"{_POLITE}(?:summari[sz]e|(?:(?:give|write)(?: me)? )?(?:an? )?(?:\w+ )?(?:summary|overview) of"
    r"|what are the (?:main|key) points (?:of|in))\s+(.+)",
    re.I | re.S,
)
_COMPARISON = re.compile(
    rf"{_POLITE}(?:compare|contrast|what(?:'s| is| are) the (?:\w+ )?differences? between) "
    r"(.+?) (?:and|with|to|vs\.?|versus) (.+)",
    re.I | re.S,
)
_LISTING = re.compile(
    rf"{_POLITE}(?:list|name|show(?: me)?|give me|what are|enumerate) (?:all|every)\b", re.I
)


def question_in(text: str) -> str:
    """The question itself, out of a framework's template or a pasted log."""
    text = text.strip()
    labelled = _LABELLED.findall(text)
    if questions := [line for label, line in labelled if label.lower() in ("question", "query")]:
        return questions[-1].strip()[-MAX_QUERY_CHARS:]
    # "User:" starts a turn in a transcript. Elsewhere it is a field of whatever was pasted.
    if labelled and (
        _SPEAKER.search(text) or _LABELLED.match(text) or labelled[-1][1].rstrip().endswith("?")
    ):
        return labelled[-1][1].strip()[-MAX_QUERY_CHARS:]
    if len(text) <= MAX_QUERY_CHARS:
        return text
    asking = [line.strip() for line in text.splitlines() if line.rstrip().endswith(("?", "？"))]
    if not asking:
        return text[-MAX_QUERY_CHARS:]
    is_log = "\n\n" not in text.replace(f"{asking[-1]}\n\n", "").replace(f"\n\n{asking[-1]}", "")
    errors = [line.strip() for line in _ERROR_LINE.findall(text) if is_log and line.strip() != asking[-1]]
    return " ".join([asking[-1][-MAX_QUERY_CHARS:], *errors[-1:]])[:MAX_QUERY_CHARS]


def is_small_talk(message: str) -> bool:
    return len(message) < 100 and bool(_SMALL_TALK.fullmatch(" ".join(re.findall(r"\w+", message.lower()))))


def asks_to_rework(question: str) -> bool:
    """Whether it is about the last answer, and names no subject: "shorter, please", "why?"."""
    return set(terms(question)) <= _REWORKING


def refers_back(question: str) -> bool:
    if asks_to_rework(question) or _CONTINUES.match(question.lower()):
        return True
    words = [
        word for word in find_words(_EMPTY_IT.sub("", question)) if not word.is_content or word.text == "one"
    ]
    plain = {word.text.lower() for word in words}
    num_terms = len(set(terms(question)))
    if plain & _PRONOUNS:
        return num_terms <= _MAX_TERMS_OF_FOLLOW_UP
    is_existential = re.search(r"\b(?:is|are|was|were) there\b|\bthere (?:is|are)\b", question, re.I)
    return num_terms <= 2 and bool(plain & _POINTING - ({"there"} if is_existential else set()))


def to_summarise(question: str) -> str | None:
    return found[1] if (found := _SUMMARY.match(question)) else None


def to_compare(question: str) -> tuple[str, str] | None:
    return (found[1], found[2]) if (found := _COMPARISON.match(question)) else None


def asks_for_all(question: str) -> bool:
    return _LISTING.match(question) is not None
