"""Choosing HotpotQA's supporting sentences from the paragraphs read, with no model.

A logistic score over word matches ranks the sentences. Every question rests on two paragraphs, so the
best sentence of the two best paragraphs is always chosen, and their other sentences if likely enough.
"""

import html
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

# Fitted on 400 training questions, each with its gold paragraphs and the two distractors most like the
# question, and with the right answer half of the time.
_WEIGHTS = {
    "bias": -3.5,
    "title_in_question": 3.0,
    "title_is_answer": -0.5,
    "linked_from_other": 2.7,
    "linked_from_asked": -0.4,
    "paragraph_links": -0.5,
    "paragraph_has_answer": 0.1,
    "paragraph_coverage": -4.0,
    "first": 0.3,
    "depth": -1.9,
    "has_answer": 1.5,
    "links": 2.5,
    "coverage": 7.1,
    "new_coverage": 5.2,
}
_MIN_LOGIT = -0.5
_STEM_LENGTH = 5


@dataclass(frozen=True)
class Paragraph:
    title: str
    sentences: tuple[str, ...]


def _phrase(text: str) -> str:
    """Padded with spaces, so that `in` matches whole words."""
    return " " + " ".join(regex.findall(r"\w+", text.lower())) + " "


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LENGTH] for word in _phrase(text).split() if len(word) > 3 or word.isdigit()}


def _features(
    question: str, answer: str, paragraphs: Sequence[Paragraph]
) -> Iterator[tuple[int, int, dict[str, float]]]:
    """The paragraph's place, the sentence's number and the features of every sentence."""
    names = [_phrase(regex.sub(r" \([^()]*\)$", "", html.unescape(p.title))) for p in paragraphs]
    bodies = [_phrase(" ".join(p.sentences)) for p in paragraphs]
    asked, answered = _phrase(question), _phrase(answer)
    is_span = answered.strip() not in ("", "yes", "no")
    wanted = _stems(question)
    counts = Counter(stem for p in paragraphs for text in p.sentences for stem in _stems(text) & wanted)

    def coverage(stems: set[str]) -> float:
        # Sorted, because a float sum in set order could break ties differently in each process.
        return sum(counts[stem] ** -0.5 for stem in sorted(stems & wanted)) / max(len(wanted), 1)

    for place, paragraph in enumerate(paragraphs):
        others = [other for other in range(len(paragraphs)) if names[other] != names[place]]
        unasked_names = [names[other] for other in others if names[other] not in asked]
        linkers = [other for other in others if names[place] in bodies[other]]
        shared = {
            "bias": 1.0,
            "title_in_question": names[place] in asked,
            "title_is_answer": is_span and (answered in names[place] or names[place] in answered),
            "linked_from_other": bool(linkers) and names[place] not in asked,
            "linked_from_asked": any(names[other] in asked for other in linkers),
            "paragraph_links": any(name in bodies[place] for name in unasked_names),
            "paragraph_has_answer": is_span and answered in bodies[place],
            "paragraph_coverage": coverage(_stems(bodies[place])),
        }
        seen = _stems(names[place])
        for number, sentence in enumerate(paragraph.sentences):
            words, stems = _phrase(sentence), _stems(sentence)
            if words.strip():
                own = {
                    "first": number == 0,
                    "depth": min(number, 5) / 5,
                    "has_answer": is_span and answered in words,
                    "links": any(name in words for name in unasked_names),
                    "coverage": coverage(stems),
                    "new_coverage": coverage(stems - seen),
                }
                yield place, number, shared | own
            seen |= stems


def supporting_facts(question: str, answer: str, paragraphs: Sequence[Paragraph]) -> list[tuple[str, int]]:
    """(title, sentence number) pairs."""
    logits: dict[int, dict[int, float]] = {}
    for place, number, features in _features(question, answer, paragraphs):
        logits.setdefault(place, {})[number] = sum(_WEIGHTS[name] * value for name, value in features.items())
    facts = []
    for place in sorted(logits, key=lambda place: -max(logits[place].values()))[:2]:
        bar = min(max(logits[place].values()), _MIN_LOGIT)
        facts += [(paragraphs[place].title, n) for n, logit in logits[place].items() if logit >= bar]
    return facts
