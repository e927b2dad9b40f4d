import pytest

from porag_integrations import Passage
from porag_integrations.checking.support import find_support, invented_markers

QUESTION = "Where was the founder of Zorblax born?"
FOUNDER, LAMPS, BORN, TEA = (
    "The founder of Zorblax is Mira Quell.",
    "Zorblax sells lamps.",
    "Mira Quell was born in Oslo.",
    "Tea is served at four.",
)


def support(answer, texts, attention=None):
    """The texts cited, and the share supported. Without `attention`, asking for it is an error."""
    passages = [Passage(text, text) for text in texts]
    cited, share = find_support(answer, QUESTION, passages, lambda: attention or pytest.fail("not needed"))
    return {texts[index] for index in cited}, share


@pytest.mark.parametrize(
    ("answer", "cited", "share"),
    [
        ("Oslo", {BORN}, 1),
        ("Oslo. Tea is served.", {BORN, TEA}, 1),
        ("The founder, Mira Quell, was born in Oslo.", {FOUNDER, BORN}, 1),  # Both steps of the argument.
        ("Oslo, Norway", {BORN}, 1 / 2),
        ("Paris", set(), 0),
        ("Oslo, Paris, Rome, Lima, Cairo or Quito", set(), 1 / 6),  # One term in six is too little to cite.
        (" ", set(), 0),
    ],
)
def test_an_answer_cites_the_passages_that_hold_what_it_adds(answer, cited, share):
    assert support(answer, [FOUNDER, LAMPS, BORN, TEA]) == (cited, pytest.approx(share))


def test_attention_settles_a_tie():
    texts = [BORN, "Oslo is cold."]
    assert [support("Oslo", texts, shares)[0] for shares in ([2, 1], [1, 2])] == [{text} for text in texts]


def test_a_bare_yes_cites_the_related_passage_with_the_most_attention():
    assert support("Yes.", [FOUNDER, LAMPS, TEA], [0.1, 0.2, 0.7]) == ({LAMPS}, 1)
    assert support("Yes.", [TEA]) == support("Yes.", []) == (set(), 0)


def test_only_markers_that_name_no_source_and_quote_nothing_are_invented():
    answer = "Oslo [2], says [3] and [3]; see [0], [7], rows[9] and [2024]."
    assert invented_markers(answer, ["As shown in [7]."], num_sources=2) == ["[3]", "[0]"]
