"""From a statement to its claim, by whichever checker the request has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..errors import LoadError, PoragError
from ..results import Claim, Passage
from ..text.language import is_english
from .checker import Checker, Entailment, Verdict
from .claims import Statement
from .encoders import ENTAILMENT_MODEL

_STATUSES = ("supported", "unsupported", "contradicted")
_ENGLISH_ONLY = (
    "The claims cannot be checked: the default checker reads English only. Build the index with "
    "multilingual=True, or pass checker=."
)


def refuse_to_go_on(reason: str) -> None:
    """In place of a warning, for callers who want nothing that is unchecked."""
    raise PoragError(reason)


@dataclass
class Judge:
    """One request's use of a checker. A model that cannot be loaded costs a warning, never the answer."""

    checker: Checker
    warn: Callable[[str], None]
    can_check: bool = True
    # A scaler's branches ask the same.
    _verdicts: dict[tuple[object, ...], Verdict] = field(default_factory=dict)

    def claim(self, text: str, statement: Statement, passages: Sequence[Passage]) -> Claim | None:
        """The verdict on a statement of `text`. None if it cannot be checked."""
        reads_english_only = isinstance(self.checker, Entailment) and self.checker.model == ENTAILMENT_MODEL
        if reads_english_only and not _is_english(statement.text, passages):
            self.warn(_ENGLISH_ONLY)
            return None
        if not self.can_check:
            return None
        key = (statement, *(passage.id for passage in passages))
        try:
            if key not in self._verdicts:
                self._verdicts[key] = Verdict(*self.checker.check(statement, passages))
        except LoadError as error:
            self.can_check = False
            self.warn(f"The claims cannot be checked. {error}")
            return None
        status, score, quotes = self._verdicts[key]
        if status not in _STATUSES or not 0 <= score <= 1:
            raise PoragError(f"A checker must return one of {', '.join(_STATUSES)}, and a score from 0 to 1.")
        start, end = statement.start, statement.end
        return Claim(text[start:end], start, end, status, float(score), tuple(quotes))


def _is_english(text: str, passages: Sequence[Passage]) -> bool:
    return is_english(text) and (not passages or any(is_english(passage.text) for passage in passages))
