"""`auto` works out which of two came first, and a bare "no"."""

import pytest

from porag_integrations import Index
from porag_integrations.scalers import Auto
from porag_integrations.scalers.chronology import ordering_in
from tests.scalers.test_selection import in_turn
from tests.scripted import scripted, tiny_rag

TEXTS = [
    "The Alder Bridge was built in 1931, of stone.",
    "The Birch Viaduct was built in 1894, of stone.",
]
WHICH = "Which was built first, the Alder Bridge or the Birch Viaduct?"
BOTH = "Are the Alder Bridge and the Birch Viaduct both of stone?"


@pytest.fixture(scope="module")
def rag():
    index = Index()
    index.add_texts(TEXTS)
    return tiny_rag(index=index, grounding=None, retrieval="once", answer_style="short", max_new_tokens=60)


@pytest.mark.parametrize(
    ("question", "opening", "wants_earlier"),
    [
        ("Who was born first, Ann or Bo?", "Ann was born in the year", True),
        ("who is younger: Ann or Bo", "Ann was born in the year", False),
        ("Who  died later,\nAnn, or Bo?", "Ann died in the year", False),
        ("Which film came out earlier? Ann or Bo?", "Ann came out in the year", True),
        ("WHICH POLICY WAS ISSUED MORE RECENTLY, Ann OR Bo?", "Ann was issued in the year", False),
        ("Which school is the oldest, Ann or Bo?", "Ann dates from the year", True),
    ],
)
def test_a_question_of_order_is_read_as_people_type_it(question, opening, wants_earlier):
    found = ordering_in(question)
    assert (found.sides, found.openings[0], found.wants_earlier) == (("Ann", "Bo"), opening, wants_earlier)


@pytest.mark.parametrize(
    "question",
    [
        "Who died younger, Ann or Bo?",
        "Who came first, Ann or Bo?",
        "Who won a prize first, Ann or Bo?",
        "Which film has the director born first, Ann or Bo?",
        "Who was born first, Ann or Bo or Cy?",
        "Who was born first, Ann, Bo or Cy?",
        "Which is longer, Ann or Bo?",
    ],
)
def test_two_years_do_not_settle_other_questions(question):
    assert ordering_in(question) is None


def reading(alder, birch, plain="Alder Bridge", then="Birch Viaduct"):
    years = (
        f"the Alder Bridge was built in the year {alder}",
        f"the Birch Viaduct was built in the year {birch}",
    )
    return scripted(in_turn(plain, *years, then))


def test_we_compare_the_years_that_the_model_reads(rag):
    with reading(1931, 1894) as script:
        answer = rag.ask(WHICH, scaler="auto")
    assert [candidate.text for candidate in answer.candidates] == ["Birch Viaduct", "Alder Bridge"]
    assert answer.text == "Birch Viaduct" and "So the answer is the Birch Viaduct." in script.prompts[-1]


def test_a_plain_answer_that_the_years_bear_out_stands(rag):
    with reading(1931, 1894) as script:
        assert rag.ask(WHICH.replace("first", "last"), scaler="auto").text == "Alder Bridge"
    assert len(script.prompts) == 3


@pytest.mark.parametrize(("alder", "birch"), [(1931, 1900), (1894, 1931), (1931, "unknown")])
def test_a_year_counts_only_if_a_passage_has_it_with_the_name(rag, alder, birch):
    with reading(alder, birch, then="Alder Bridge") as script:
        assert rag.ask(WHICH, scaler="auto").text == "Alder Bridge"
    assert not any("So the answer is" in prompt for prompt in script.prompts)


@pytest.mark.parametrize("options", [{"samples": 1}, {"scaler": Auto(confidence=0, support=0)}])
def test_nothing_is_worked_out_beyond_what_the_caller_allows(rag, options):
    with reading(1931, 1894) as script:
        assert rag.ask(WHICH, **{"scaler": "auto", **options}).text == "Alder Bridge"
    assert len(script.prompts) == 1


@pytest.mark.parametrize(("second", "expected"), [("yes", "yes"), ("No.", "no"), ("Stone", "no")])
def test_a_bare_no_is_asked_again_after_the_facts(rag, second, expected):
    facts = "The facts that matter are that both are of stone."
    with scripted(in_turn("no", facts, second)) as script:
        assert rag.ask(BOTH, scaler="auto").text == expected
    assert facts in script.prompts[-1]


def test_a_bare_yes_costs_no_working(rag):
    with scripted("yes") as script:
        assert rag.ask(BOTH, scaler="auto").text == "yes"
    assert not any("The facts that matter" in prompt for prompt in script.prompts)


def test_a_no_that_the_passages_bear_out_is_not_traded_for_a_yes_that_they_do_not(rag):
    with scripted(in_turn("no", "The facts that matter are that it is a bridge.", "yes")):
        answer = rag.ask("Was the Alder Bridge built in 1950?", scaler="auto")
    assert answer.text == "no" and all(claim.is_supported for claim in answer.claims)
