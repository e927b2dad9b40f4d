"""Comparing replies by the answers that they reach, not by their wording."""

import re
from collections.abc import Callable, Sequence
from itertools import combinations

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..text.words import find_words, proper_names, split_sentences, terms
from .solver import Choice, Solver

_STATED_ANSWER = re.compile(r"\banswer(?: is|:)\s*(.+)", re.I)
_YES_OR_NO = re.compile(r"\W*(yes|no)\s*(?:[,.!;:]|$)", re.I)
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither)\b|n['’]t\b")
_NEGATED = "¬"
_REPEAT_TEMPERATURE = 0.7


def final_answer(text: str, question: str) -> frozenset[str]:
    """The terms of a reply's conclusion, without those that only repeat the question."""
    asked = set(terms(question))
    conclusion = _conclusion(text, asked)
    if verdict := _YES_OR_NO.match(conclusion) or _YES_OR_NO.match(text):
        return frozenset([verdict[1].lower()])
    said = set(terms(conclusion)) or {word.text.lower() for word in find_words(conclusion)}
    if said <= asked:  # In "Ann is older than Bob", the answer is who comes first.
        said = set(terms(conclusion.partition(" than ")[0])) or said
    return frozenset(said - asked or said) | ({_NEGATED} if _NEGATION.search(conclusion) else set())


def _conclusion(text: str, asked: set[str]) -> str:
    """What follows "the answer is", or else the last sentence that is more than a courtesy."""
    if stated := _STATED_ANSWER.findall(text):
        return "".join(split_sentences(stated[-1])[:1])
    sentences = split_sentences(text) or [""]
    telling = [s for s in sentences if asked & set(terms(s)) or proper_names(s) or re.search(r"\d", s)]
    return telling[-1] if telling else sentences[0]


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / len(first | second) if first or second else 1.0


def similarity(first: Reply, second: Reply, question: str) -> float:
    """From 0 to 1. Conclusions that differ in a number or a "not" are unlike, however alike they read."""
    if first.value is not None or second.value is not None:
        return float(first.value == second.value)
    answers = [final_answer(reply.text, question) for reply in (first, second)]
    if (_NEGATED in answers[0]) != (_NEGATED in answers[1]):
        return 0.0
    numbers = [{term for term in answer if term[0].isdigit()} for answer in answers]
    return overlap(*answers) if numbers[0] <= numbers[1] or numbers[1] <= numbers[0] else 0.0


def clusters(replies: Sequence[Reply], question: str, threshold: float) -> list[tuple[list[Reply], float]]:
    """Eq. 31: groups in which every pair is alike, each with its coherence (the mean over its pairs)."""
    groups: list[list[Reply]] = []
    for reply in replies:
        for group in groups:
            if all(similarity(reply, other, question) >= threshold for other in group):
                group.append(reply)
                break
        else:
            groups.append([reply])
    pairs = [[similarity(a, b, question) for a, b in combinations(group, 2)] for group in groups]
    return [(group, sum(own) / len(own) if own else 1.0) for group, own in zip(groups, pairs, strict=True)]


def vote(replies: Sequence[Reply], question: str, threshold: float = 0.5) -> Choice:
    """Eq. 32. A reply scores its cluster's share of the votes; coherence and then confidence break ties."""
    voters = [reply for reply in replies if reply.is_usable] or list(replies)
    voters = [reply for reply in voters if reply.is_whole] or voters
    ranks = {
        id(reply): (len(group) / len(voters), coherence, reply.confidence)
        for group, coherence in clusters(voters, question, threshold)
        for reply in group
    }
    winner = max(voters, key=lambda reply: ranks[id(reply)])
    return Choice(winner, [(reply, ranks.get(id(reply), (0.0,))[0]) for reply in replies])


def repeat(
    solver: Solver, samples: int, temperature: float, once: Callable[[Solver], Program[Reply]]
) -> Program[Choice]:
    """Run a method that gives one answer `samples` times, and vote. Greedy repeats are sampled."""
    count = solver.width(samples)
    temperature = solver.setting("temperature", temperature or (_REPEAT_TEMPERATURE if count > 1 else 0.0))
    yield from solver.progress(f"Writing {count} answers" if count > 1 else "Working on the answer")
    replies = yield from solver.each(count, lambda branch, _: once(branch), temperature=temperature)
    return vote(replies, solver.question)
