"""Search, draft, trigger, roll back, retrieve, go on."""

import socket
import time
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from porag_integrations import Index, Passage, Porag, PoragError
from porag_integrations.atlas import RETRIEVALS, Adaptive, Always, Flare, MaskedDraft, Mlag
from porag_integrations.engine.sequence import Sequence
from porag_integrations.evaluation.calibration import calibrate
from porag_integrations.prompts.wording import NOTHING_RELEVANT
from tests import tiny
from tests.engine.helpers import assert_close, assert_idle, eager_pass
from tests.frameworks.handbook import (
    FORCED_HOP,
    ONE_HOP,
    QUESTION,
    RIGHT,
    NewQuery,
    TwoHops,
    guess_until_read,
)
from tests.scripted import hashed_words, scripted, tiny_rag

HOP_ALONE = replace(ONE_HOP, default_triggers=())
FILLER = ["Tea is served at four.", "Parking is free on Sundays.", "The founder of a firm signs its papers."]


def index_of(*texts, reranker=None):
    index = Index(embedder=hashed_words, reranker=reranker)
    index.add_texts(list(texts))
    return index


@dataclass
class Endless:
    """Every search finds something new."""

    numbers: count = field(default_factory=count)

    def search(self, query, k=4, where=None):
        number = next(self.numbers)
        return [Passage(str(number), f"Note {number} on the capital.")]


def check_logits_after_a_hop(rag, reference, monkeypatch):
    seen, extend = [], Sequence.extend
    monkeypatch.setattr(Sequence, "extend", lambda s, row: seen.append((s.tokens[:], row)) or extend(s, row))
    policy = replace(FORCED_HOP, default_triggers=())  # So that the last logits are the answer's.
    answer = rag.ask(QUESTION, index=Endless(), retrieval=policy, max_new_tokens=5, speculation="lookup")
    assert answer.sources[-1].hop == 1
    expected = eager_pass(reference, seen[-1][0]).logits[0]
    rewritten = seen[-answer.usage.completion_tokens :]
    for tokens, logits in rewritten:
        assert_close(logits, expected[len(tokens) - 1], 1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logits_after_a_hop_equal_a_fresh_pass(family, monkeypatch):
    check_logits_after_a_hop(tiny_rag(model=tiny.model(family)), tiny.model(family), monkeypatch)


def test_they_do_on_a_real_model(smol, smol_reference, monkeypatch):
    check_logits_after_a_hop(smol, smol_reference, monkeypatch)


def test_a_hop_does_not_prefill_earlier_passages_again():
    with scripted(guess_until_read) as script:
        usage = tiny_rag(index=TwoHops(), retrieval=HOP_ALONE, prefix_cache_bytes=0).ask(QUESTION).usage
    first, second = script.prompts
    old, new = second.split(RIGHT)
    once_each = [*script.asides, first, RIGHT + new]
    assert usage.prefilled_tokens == sum(len(tiny.tokenizer().encode(text)) for text in once_each)
    assert first.startswith(old)


def test_a_passage_keeps_its_number_and_support_is_told_from_reading():
    with scripted(lambda prompt: f"{guess_until_read(prompt)} [9]"):
        answer = tiny_rag(index=TwoHops(), retrieval=ONE_HOP).ask(QUESTION)
    assert [(s.id, s.number, s.hop) for s in answer.sources] == [("a", 1, 0), ("b", 2, 0), ("c", 3, 1)]
    assert [s.cited for s in answer.sources][1:] == [False, True]
    assert "[9]" in answer.warnings[0]


@pytest.mark.parametrize("name", ["Mira Quell", "Éloïse van Ångström", "山田太郎"])
def test_the_second_query_holds_the_whole_name(name):
    texts = [f"The founder of Zorblax is {name}.", f"{name} grew up in Oslo.", *FILLER]
    with scripted(lambda prompt: "Oslo." if "Oslo" in prompt else "Paris."):
        answer = tiny_rag(index=index_of(*texts), max_passages=2, retrieval="mlag").ask(QUESTION)
    _, hop = answer.retrievals
    assert name in hop.query and hop.draft == "Paris." and hop.word and hop.score > hop.threshold


def test_three_hops_say_the_answer_once():
    policy = Adaptive((Flare(),), NewQuery())
    reply = "It is a city. Its name is Paris. That is all."
    with scripted(reply, unsure=["Paris"]):
        events = list(tiny_rag(index=Endless(), retrieval=policy).stream("What is the capital?"))
    answer = events[-1].answer
    assert "".join(event.text for event in events) == answer.text == reply and answer.finish_reason == "stop"
    assert [retrieval.hop for retrieval in answer.retrievals] == [0, 1, 2, 3]
    kinds = [event.type for event in events]
    assert kinds[:5] == ["retrieval", "text", "retrieval", "retrieval", "retrieval"]


def test_a_repeated_query_ends_the_loop():
    with scripted("Paris.", unsure=["Paris"]):
        policy = Adaptive((Flare(),), MaskedDraft(), max_hops=50)
        answer = tiny_rag(index=Endless(), retrieval=policy).ask("What is the capital?")
    assert answer.text == "Paris." and len(answer.retrievals) == 2


def test_a_hop_that_finds_nothing_new_keeps_the_draft():
    with scripted("Paris.") as script:
        answer = tiny_rag(index=index_of(FILLER[2]), retrieval=Adaptive((Always(),))).ask(QUESTION)
    assert answer.retrievals[1].passage_ids == () and len(script.prompts) == 1
    assert answer.usage.generated_tokens == answer.usage.completion_tokens + len(script.asides)


@pytest.mark.parametrize("retrieval", RETRIEVALS)
def test_every_mode_keeps_its_limits_and_is_unchanged_by_speculation(retrieval):
    index = index_of(*(f"Zorblax has a founder, Person {letter}." for letter in "BCDEFGH"))
    eager = {"trigger_threshold": 0.1} if retrieval not in ("none", "once") else {}
    rag = tiny_rag(index=index, retrieval=retrieval, max_passages=4, **eager)
    with scripted("The founder is Person B. He was born in Paris.", unsure=["Paris"], verdict=0.5):
        plain, *drafted = (rag.ask(QUESTION, speculation=name) for name in ("none", "lookup", "lookahead"))
    assert len({source.id for source in plain.sources}) == len(plain.sources) <= 4
    assert any(search.hop for search in plain.retrievals) == bool(eager)
    for other in drafted:
        assert (other.text, other.sources) == (plain.text, plain.sources)
        assert [(r.word, r.query) for r in other.retrievals] == [(r.word, r.query) for r in plain.retrievals]
    assert_idle(rag._backend.engine)


def test_a_full_context_loses_evidence_and_never_the_question():
    index = index_of(*(f"Zorblax fact {number}: " + "lamps " * 10 for number in range(6)))
    rag = tiny_rag(model=tiny.build_model(max_position_embeddings=540), index=index, max_new_tokens=20)
    with scripted("Paris.") as script:
        answer = rag.ask(QUESTION)
    assert len(answer.sources) == 2 and "context was full" in answer.warnings[0]
    assert all(QUESTION in prompt for prompt in script.prompts)


def test_irrelevant_documents_are_said_to_be_so_and_an_empty_index_is_refused():
    index = index_of(*FILLER, reranker=lambda query, texts: [1e-6] * len(texts))
    answer = tiny_rag(index=index).ask(QUESTION)
    assert (answer.text, answer.finish_reason, len(answer.sources)) == (NOTHING_RELEVANT, "no_evidence", 3)
    chat = [{"role": "system", "content": "You are helpful."}, {"role": "user", "content": QUESTION}]
    with scripted("In Paris.", verdict=0.0):
        assert tiny_rag(index=index).ask(chat).finish_reason == "no_evidence"
    with pytest.raises(PoragError, match="index is empty"):
        tiny_rag(index=index_of()).ask(QUESTION)


def test_distractors_do_not_spoil_an_easy_answer(smol):
    index = Index()
    index.add_texts([*FILLER, "The Plover sensor counts drops.", "Staff take the train to Dunmere."])
    question, options = "What is the capital of France?", {"answer_style": "short", "min_relevance": 0}
    assert "Paris" in smol.ask(question, **options).text
    assert "Paris" in smol.ask(question, index=index, **options).text


def test_a_local_folder_hops_with_no_network(tmp_path, monkeypatch):
    tiny.model().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: attempts.append(host))
    index = index_of("The founder of Zorblax is Mira Quell.", "Mira Quell grew up in Oslo.", *FILLER)
    with scripted(guess_until_read, verdict=lambda prompt: float("Oslo" in prompt)):
        answer = Porag(tmp_path, index, max_passages=2, device="cpu").ask(QUESTION)
    assert answer.text == RIGHT and len(answer.retrievals) == 2 and not attempts


@pytest.mark.parametrize("rate", [0.25, 0.75])
def test_a_calibrated_threshold_gives_the_wanted_rate(rate):
    questions = [f"Where is item {'number ' * n}{n}?" for n in range(8)]
    rag = tiny_rag(index=index_of(*FILLER), retrieval=Adaptive((Mlag(),)))
    with scripted("It is in Paris today.", unsure=["Paris"]):
        found = calibrate(rag, questions, rate)
        answers = rag.ask_many(questions, trigger_threshold=found.threshold)
    assert sum(len(answer.retrievals) > 1 for answer in answers) / 8 == found.achieved_rate == rate


@pytest.mark.parametrize("limit", ["token_budget", "time_limit"])
def test_a_finished_draft_stands_when_a_limit_cuts_its_rewrite(limit, monkeypatch):
    source = TwoHops()
    monkeypatch.setattr(time, "monotonic", lambda: 100.0 * len(source.filters))  # Each search is slow.
    with scripted(lambda prompt: RIGHT if "Oslo" in prompt else "In Paris."):
        *events, done = tiny_rag(index=source, retrieval=ONE_HOP).stream(
            QUESTION, **{limit: 23 if limit == "token_budget" else 150}
        )
    assert "".join(event.text for event in events) == done.answer.text == "In Paris."
    assert [source.id for source in done.answer.sources if not source.set_aside] == ["a", "b"]
    assert "limit" in done.answer.warnings[0]


def test_an_oversized_passage_does_not_keep_out_the_next():
    class Source:
        def search(self, query, k=4, where=None):
            return [Passage("long", "word " * 2000), Passage("short", RIGHT)]

    answer = tiny_rag(index=Source(), retrieval="once").ask(QUESTION, max_new_tokens=2)
    assert [source.id for source in answer.sources] == ["short"] == list(answer.retrievals[0].passage_ids)


def test_a_sentence_may_cross_long_ropes_switch():
    rag = tiny_rag(model=tiny.build_model("phi3-long"), index=TwoHops())
    policy = Adaptive((Mlag(threshold=1e-6),), NewQuery(), search_first=False, max_hops=1)
    with scripted("The founder was born in the town of Paris.", unsure=["founder"]):
        assert rag.ask("Where?", retrieval=policy).retrievals[0].word == "founder"
