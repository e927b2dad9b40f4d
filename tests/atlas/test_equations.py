"""MLAG, LRP and RIND against loops over one fresh pass of eager attention."""

import math
from dataclasses import dataclass

import pytest
import torch

from porag_integrations import Passage
from porag_integrations.atlas import Adaptive, Lrp, Mlag, Rind
from tests import tiny
from tests.engine.helpers import assert_close, eager_pass
from tests.scripted import scripted, tiny_rag

QUESTION = "Who founded Zorblax?"


class OnePassage:
    def search(self, query, k=4, where=None):
        return [Passage("a", "Mira Quell founded Zorblax in Oslo.")]


@dataclass
class Spy:
    """A trigger that hands the first span to a test."""

    look: object
    num_spans: int = 0

    def check(self, span):
        self.num_spans += 1
        if span.is_first:
            self.look(span)


def look_at_span(rag, look, **options):
    spy = Spy(look)
    rag.ask(
        QUESTION,
        index=OnePassage(),
        retrieval=Adaptive((spy,), Lrp(), default_triggers=()),
        speculation="lookup",
        **options,
    )
    assert spy.num_spans


def naive_mlag(attention, doubts, start, end, relative, layers="linear"):
    """G x D for the tokens from `start` to `end`; `attention[layer][head][query][key]`."""
    num_layers, heads = len(attention), range(len(attention[0]))
    span = range(start, min(end, len(attention[0][0])))

    def received(layer, i):
        return sum(attention[layer][h][k][i] for h in heads for k in span if k > i)

    peers = span if end - start >= 4 else range(1, span.stop)
    highest = [max(received(layer, m) for m in peers) for layer in range(num_layers)]
    entropies = [-sum(a * math.log(a + 1e-10) for k in span for a in attention[-1][h][k]) for h in heads]
    salience = []
    for i in span:
        mean = [received(layer, i) / highest[layer] for layer in range(num_layers)]  # eq. 14
        gradient = 0
        for j in range(1, num_layers):  # eq. 13
            boost = 3 if layers == "triple_high" and j > 2 * num_layers / 3 else 1
            gradient += boost * j / (num_layers - 1) * abs(mean[j] - mean[j - 1])
        later = [k for k in span if k > i]
        density = sum(
            entropies[h] / sum(entropies) * sum(attention[-1][h][k][i] for k in later) / max(len(later), 1)
            for h in heads
        )  # eq. 15, 18
        salience.append((mean[-1] if layers == "single" else gradient) * density)
    scale = sum(salience[:-1]) / len(salience[:-1]) if relative else 1
    scores = [doubt * value / scale for doubt, value in zip(doubts, salience, strict=False)]
    return scores + [0.0] * (end - span.stop)


def naive_lrp(attention, hidden, i, beta=0.7, tau=2.0):
    size = len(attention)

    def psi(layer):  # eq. 22
        if layer < size / 3:
            return 0.2 * layer / (size / 3)
        if layer < 2 * size / 3:
            return 0.5 * (layer - size / 3) / (size / 3)
        return 0.3 * (size - layer) / (size / 3)

    layers = range(1, size + 1)
    total = sum(math.exp(layer / tau) for layer in layers)
    pooled = sum(math.exp(layer / tau) / total * hidden[layer][0] for layer in layers)  # eq. 24-25
    return [
        beta * sum(psi(n) * sum(head[i][j] for head in attention[n - 1]) / len(attention[0]) for n in layers)
        + (1 - beta) * float(pooled[j] @ pooled[i] / (pooled[j].norm() * pooled[i].norm()))
        for j in range(i)
    ]


def check_equations(rag, reference):
    def look(span):
        fresh = eager_pass(reference, span.generation.cache.tokens)
        attention = [layer[0].tolist() for layer in fresh.attentions]
        probs, tokens = fresh.logits[0].softmax(-1), span.generation.tokens
        doubts = [1 - float(probs[p - 1, tokens[p]]) for p in range(span.start, span.end)]
        for relative, layers in (
            (False, "linear"),
            (True, "linear"),
            (True, "single"),
            (True, "triple_high"),
        ):
            expected = torch.tensor(naive_mlag(attention, doubts, span.start, span.end, relative, layers))
            found = Mlag(relative=relative, layers=layers).token_scores(span)
            assert expected.max() > 0
            assert_close(found / expected.max(), expected / expected.max(), 2e-3)
        expected = torch.tensor(naive_lrp(attention, fresh.hidden_states, span.start + 1))
        assert_close(Lrp().relevance(span, span.start + 1), expected, 1e-3)

    for _ in range(2):  # The second time, the prompt's hidden states come from the prefix cache.
        look_at_span(rag, look, max_new_tokens=8)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_mlag_and_lrp_equal_the_equations(family):
    extra = {"layer_types": ["sliding_attention", "full_attention"] * 3} if family == "gemma3" else {}
    model = tiny.build_model(family, num_hidden_layers=6, **extra)
    check_equations(tiny_rag(model=model), model)


def test_they_do_on_a_real_model(smol, smol_reference):
    check_equations(smol, smol_reference)


def test_a_one_word_answer_has_a_score():
    def look(span):
        attention = [
            layer[0].tolist() for layer in eager_pass(tiny.model(), span.generation.cache.tokens).attentions
        ]
        expected = naive_mlag(attention, [0.8, 0.0], span.start, span.end, relative=False)[0]
        signal = Mlag(relative=False, alpha0=1.0).strongest(span)
        assert signal.word == "X" and signal.score == pytest.approx(expected, rel=1e-3) and expected > 0

    with scripted("X", unsure=["X"]):
        look_at_span(tiny_rag(), look)


def test_the_gate_the_filter_and_the_load():
    def look(span):
        def word(**settings):
            signal = Mlag(**settings).strongest(span)
            return signal and signal.word

        assert (word(), word(numbers=False), word(probability_gate=0.1)) == ("1998", None, None)
        assert word(numbers=False, semantic_filter=False) in ("the", "1998")
        calm, busy = (Mlag(load=lambda load=load: load).strongest(span) for load in (0.0, 0.5))
        assert busy.load == 0.5 and busy.score == pytest.approx(calm.score * math.exp(-4 * 0.5))
        assert Mlag(memory_budget=4 * span.generation.kv_bytes).strongest(span).load == 0.25
        assert Mlag(threshold=calm.score * 0.9).check(span) and not Mlag(calm.score * 1.1).check(span)

    with scripted("In the year 1998 it began.", unsure=["the", "1998"]):
        look_at_span(tiny_rag(), look)


def test_rind_is_entropy_times_attention_with_no_length_factor():
    def look(span):
        last = eager_pass(tiny.model(), span.generation.cache.tokens).attentions[-1][0].mean(0)
        at = span.start + len("It is ")
        later = range(at + 1, len(span.generation.cache.tokens))
        influence = max(float(last[k, at] / last[k, span.start :].sum()) for k in later)
        entropy = -0.2 * math.log(0.2) - 0.8 * math.log(0.8 / 258)
        signal = Rind(0.01).check(span)
        assert signal.word == "X" and signal.score == pytest.approx(entropy * influence, rel=1e-3)

    with scripted("It is X for all.", unsure=["X"]):
        look_at_span(tiny_rag(), look)
