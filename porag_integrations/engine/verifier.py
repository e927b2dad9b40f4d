"""Turns a forward pass into committed tokens. Plain decoding, lookup and lookahead all pass through here.

Tokens are committed one at a time, each chosen exactly as without a draft; the draft only spares the next
forward pass when it holds that token. Rejected nodes leave no trace in the cache, the tap or any statistic.
"""

from torch import Tensor

from .drafts import ROOT
from .peaks import Peak
from .tap import pool_layers
from .work import Outcome, Work


def commit(work: Work, outcome: Outcome, peaks: list[Peak]) -> Tensor | None:
    """Returns the probes' queries [L,H,P,D], if the work had probes."""
    sequence, cache, draft = work.sequence, work.cache, work.guesses
    first_slot, num_known = cache.num_slots, len(work.known)
    first_tapped = num_known + len(draft.tokens) - work.num_tapped
    pooled = None
    if cache.pooling is not None and outcome.hidden is not None:
        pooled = pool_layers(outcome.hidden, cache.pooling)

    def keep(start: int, end: int) -> None:
        cache.commit(work.tokens[start:end], first_slot + start)
        if pooled is not None:
            cache.pooled.extend(pooled[start:end].unbind())
        if first_tapped > start:
            cache.queries.clear()  # The tap holds consecutive positions only.
        if outcome.queries is not None and work.num_tapped:
            rows = outcome.queries[max(start - first_tapped, 0) : end - first_tapped]
            cache.queries.extend(row.clone() for row in rows)

    sequence.meter.prefilled_tokens += max(min(sequence.num_given - len(cache.tokens), num_known), 0)
    keep(0, num_known)
    if not work.samples:
        # A finished sequence runs again only to put its last token into the tap.
        sequence.yields |= sequence.finish_reason is not None and len(cache.tokens) == len(sequence.tokens)
        if draft.tokens and outcome.queries is not None:
            return outcome.queries[-len(draft.tokens) :].permute(1, 2, 0, 3)
        return None

    if draft.tokens and sequence.drafting is not None:
        sequence.drafting.observe(outcome.logits[1:])
    children: dict[tuple[int, int], int] = {}
    for child, edge in enumerate(zip(draft.parents, draft.tokens, strict=True)):
        children.setdefault(edge, child)
    node: int | None = ROOT
    while node is not None:
        sequence.peak = peaks[node + 1] if peaks else None
        token = sequence.extend(sequence.peak.logits if sequence.peak else outcome.logits[node + 1])
        node = None if sequence.yields else children.get((node, token))
        if node is not None:
            keep(num_known + node, num_known + node + 1)
    return None
