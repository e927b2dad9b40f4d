"""Other ways to read the documents for one question, for a scaler's branches.

A small model's errors come from its passages more than from chance, so its branches differ in what they read.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..results import Source
from ..runtime.job import Job
from ..runtime.reply import Reply, Task
from .reading import Reading

# Models under a billion parameters. A larger one is as often right as the extractive reader, or more so.
SMALL_WIDTH = 1024


def other_views(job: Job, reading: Reading) -> list[Task]:
    """Each differs from `reading` and from the rest. The one likeliest to mend a wrong answer is first."""
    shown, found = reading.shown, reading.answerability
    if reading.is_stuck or not shown:  # A summary or a list needs all that it has.
        return []
    views = []
    if found and found.fact:
        reminded = replace(_only(shown, reading), reminder=found.fact.text)
        lead = tuple(job.backend.codec.encode(found.answer))
        fits = found.answer.strip() and len(lead) < job.options.answer_tokens
        is_small = 0 < job.backend.hidden_size <= SMALL_WIDTH  # A server's model tells no width.
        if job.options.answer_style == "short" and fits and is_small:
            views.append(replace(_only(shown, reading), lead=lead))
        views.append(reminded)
    fewest = 2 if reading.need > 0.5 else 1
    if len(shown) > fewest:
        views.append(_only(shown[:fewest], reading))
    if len(shown) > 1:
        views.append(_only(shown[::-1], reading))
    return views


def _only(passages: Sequence[Source], reading: Reading) -> Task:
    """These, in this order. The others that were found are set aside."""
    aside = [replace(source, set_aside=True) for source in reading.sources if source not in passages]
    numbered = [replace(source, number=number) for number, source in enumerate([*passages, *aside], 1)]
    return Task(after=Reply("", "stop", numbered, list(reading.retrievals)), may_hop=False)
