"""Rewriting and `grounding`, with a scripted writer and the real models that check it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from porag_integrations import Claim, Index, PoragError
from porag_integrations.atlas import Adaptive, Always, Draft, Unsupported
from porag_integrations.checking import checker
from porag_integrations.checking.claims import find_statements
from porag_integrations.checking.ledger import only_supported
from porag_integrations.errors import LoadError
from porag_integrations.evaluation import evaluate, load_dataset
from porag_integrations.evaluation.calibration import calibrate_refusal
from porag_integrations.prompts.wording import NOT_ANSWERED
from tests.frameworks.handbook import NewQuery
from tests.scripted import scripted, tiny_rag

TEXTS = {
    "snapshots": "Snapshots load only on the very same version. They are compressed with Zstandard.",
    "server": "Start the server with brisk serve. It reads its settings from brisk.toml.",
    "library": "Libraries must never call patch_all(); they should make their own context.",
    "lease": "Notice must be given 60 days before the lease ends. The deposit is returned within 30 days.",
    "backups": "Backups of snapshots are written to the cellar disk every night.",
    "tea": "Tea is served at four in the garden.",
}
COMPRESSION = "What are snapshots compressed with?"
TRUE, INVENTED = "Snapshots are compressed with Zstandard.", "The moon is made of green cheese."
PORT = "Which port does the server use?"


@pytest.fixture(scope="module")
def rag():
    index = Index()
    index.add_texts(list(TEXTS.values()), [{"source": name} for name in TEXTS], list(TEXTS))
    return tiny_rag(index=index, grounding=None)


def streamed(rag, question, **options):
    events = list(rag.stream(question, **options))
    assert "".join(event.text for event in events if event.type == "text") == events[-1].answer.text
    return events, events[-1].answer


def chat(*turns):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(turns)]


@pytest.mark.parametrize("options", [{}, {"retrieval": "once"}, {"scaler": "best_of_n", "samples": 2}])
def test_flag_keeps_the_text_and_marks_what_fails(rag, options):
    with scripted(f"{TRUE} {INVENTED}"):
        _, answer = streamed(rag, COMPRESSION, **options)
    assert answer.text == f"{TRUE} {INVENTED}"
    assert [(c.text, c.status) for c in answer.claims] == [(TRUE, "supported"), (INVENTED, "unsupported")]
    assert [source.id for source in answer.sources if source.cited] == ["snapshots"]
    assert answer.to_dict()["claims"][0]["quotes"][-1]["text"] == "They are compressed with Zstandard."
    assert "Unsupported</b> The moon" in answer.to_html()


@pytest.mark.parametrize("options", [{}, {"retrieval": "once"}, {"scaler": "best_of_n", "samples": 2}])
def test_strict_shows_what_fails_nowhere(rag, options):
    last = "Snapshots load only on the very same version."
    with scripted(f"{TRUE} {INVENTED} {last}"):
        events, answer = streamed(rag, COMPRESSION, grounding="strict", drafts=True, **options)
    assert answer.text == f"{TRUE} {last}" and "cheese" not in repr(events)
    assert [answer.text[claim.start : claim.end] for claim in answer.claims] == [TRUE, last]


def test_strict_refuses_when_nothing_is_left(rag):
    with scripted(f"Here it is:\n{INVENTED}"):
        _, answer = streamed(rag, COMPRESSION, grounding="strict")
    assert (answer.text, answer.finish_reason, answer.claims) == (NOT_ANSWERED, "no_evidence", [])


@given(st.lists(st.booleans(), max_size=6))
def test_what_strict_has_streamed_is_a_prefix_of_its_answer(verdicts):
    text, claims = "Intro:", []
    for number, holds in enumerate(verdicts):
        text += f"\n- Fact {number}."
        claims.append(
            Claim(text[-7:], len(text) - 7, len(text), "supported" if holds else "unsupported", 0.5)
        )
    final, moved = only_supported(f"{text} Bye.", claims)
    assert [final[claim.start : claim.end] for claim in moved] == [c.text for c in claims if c.is_supported]
    for count, claim in enumerate(claims, 1):
        assert final.startswith(only_supported(text[: claim.end], claims[:count], is_whole=False)[0])


def languages_by_line(markdown):
    """The language of the code block that each line is in, or None for prose."""
    return {
        line: token.info if token.type == "fence" else None
        for token in MarkdownIt().parse(markdown)
        for line in token.content.splitlines()
    }


@given(
    st.lists(
        st.tuples(st.sampled_from(["", "```", "```sh", "~~~toml"]), st.lists(st.booleans(), min_size=1)),
        max_size=4,
    )
)
def test_strict_leaves_code_as_code_and_prose_as_prose(blocks):
    lines, holds = [], {}
    for fence, verdicts in blocks:
        own = {f"Run job {len(holds) + number}.": verdict for number, verdict in enumerate(verdicts)}
        lines += [fence, *own, fence[:3]]
        holds |= own
    text = "\n".join(lines)
    claims = [
        Claim(s.text, s.start, s.end, "supported" if holds[s.text] else "unsupported", 0.5)
        for s in find_statements(text)
    ]
    final, moved = only_supported(text, claims)
    expected = {line: language for line, language in languages_by_line(text).items() if holds[line]}
    assert languages_by_line(f"{final}\n\nThe end.") == expected | {"The end.": None}
    assert [final[claim.start : claim.end] for claim in moved] == list(expected)
    for count, claim in enumerate(claims, 1):
        assert final.startswith(only_supported(text[: claim.end], claims[:count], is_whole=False)[0])


def test_drafts_come_before_the_text_and_only_on_request(rag):
    with scripted(TRUE):
        events, _ = streamed(rag, COMPRESSION, drafts=True, speculation="none")
        assert "draft" not in {event.type for event in rag.stream(COMPRESSION)}
    first = next(event for event in events if event.type in ("draft", "text"))
    assert first.type == "draft" and TRUE.startswith(first.text) and first.text != TRUE


def test_an_unsupported_sentence_is_searched_for_and_nothing_irrelevant_comes(rag):
    def reply(prompt):
        return (
            f"{TRUE} {TEXTS['backups'] if 'cellar' in prompt else 'Snapshots are written to a disk in Oslo.'}"
        )

    policy = Adaptive((Unsupported(),), Draft())
    with scripted(reply):
        _, answer = streamed(
            rag, "How are snapshots compressed and stored?", retrieval=policy, max_passages=2
        )
    assert answer.text.endswith(TEXTS["backups"]) and all(claim.is_supported for claim in answer.claims)
    assert [(source.id, source.hop) for source in answer.sources] == [("snapshots", 0), ("backups", 1)]


@pytest.mark.parametrize("more", ["", " They should make their own context."])
def test_a_supported_draft_stands_against_a_worse_rewrite(rag, more):
    right = f"Libraries must never call patch_all().{more}"
    replies = iter([right, "Libraries must call patch_all() first.", right])
    policy = Adaptive((Always(),), NewQuery(), max_hops=1)
    with scripted(lambda prompt: next(replies)):
        _, answer = streamed(rag, "How do I use patch_all() in a library?", retrieval=policy)
    assert answer.retrievals[-1].passage_ids and answer.text == right
    assert all(claim.is_supported for claim in answer.claims)


def test_an_answer_ends_where_it_starts_to_loop(rag):
    with scripted(" ".join([TRUE] * 5)):
        _, answer = streamed(rag, COMPRESSION)
    assert (answer.text, answer.finish_reason, len(answer.claims)) == (TRUE, "stop", 1)


def test_without_its_model_it_warns_and_cites_by_shared_words(rag, monkeypatch):
    def fail(*arguments):
        raise LoadError("Cannot load it.")

    monkeypatch.setattr(checker, "entailment", fail)
    with scripted(TRUE):
        answer = rag.ask(COMPRESSION)
        with pytest.raises(PoragError, match="cannot be checked"):
            rag.ask(COMPRESSION, grounding="strict")
    assert (answer.text, answer.claims, len(answer.warnings)) == (TRUE, [], 1)
    assert [source.id for source in answer.sources if source.cited] == ["snapshots"]


def test_off_checks_and_refuses_nothing(rag):
    with scripted("It uses port 8080.", verdict=0.0):
        answer = rag.ask(PORT, grounding="off")
    assert (answer.finish_reason, answer.claims) == ("stop", [])


def verdict_on(prompt):
    return 0.3 if PORT in prompt else 0.6


@pytest.fixture
def questions(tmp_path):
    rows = [
        f"{COMPRESSION},Zstandard",
        f"{PORT},",
        "Where is tea served?,in the garden",
        "Where do backups go?,cellar",
    ]
    (tmp_path / "questions.csv").write_text("\n".join(["question,answer", *rows]))
    return load_dataset("qa", tmp_path / "questions.csv")


def test_an_evaluation_reports_the_shares_and_an_empty_answer_means_none(rag, questions, tmp_path):
    replies = {"snapshots compressed": TRUE, "tea served": "Tea is served at four.", "backups go": INVENTED}
    with scripted(
        lambda prompt: next((t for key, t in replies.items() if key in prompt), INVENTED),
        verdict=lambda prompt: float(verdict_on(prompt) > 0.5),
    ):
        metrics = evaluate(rag, questions, tmp_path / "run", answer_style="full", min_evidence=0.5)["metrics"]
    assert [metrics[name] for name in ("right", "wrong", "refused", "wrong_unmarked")] == [0.5, 0.5, 0, 0.25]


def test_a_calibrated_threshold_parts_the_questions_that_have_an_answer(rag, questions):
    with scripted(INVENTED, verdict=verdict_on):
        fitted = calibrate_refusal(rag, questions)
        assert (fitted.refused_without_answer, fitted.refused_with_answer) == (1, 0)
        assert fitted.min_evidence == pytest.approx(0.45, abs=1e-3)
        answers = rag.ask_many([q.text for q in questions.questions], min_evidence=fitted.min_evidence)
    assert [answer.finish_reason == "no_evidence" for answer in answers] == [False, True, False, False]
