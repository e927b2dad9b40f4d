"""What is searched for and read before the model writes, with the default embedder and reranker."""

import pytest

from porag_integrations import Index
from porag_integrations.prompts.conversation import Conversation
from tests.scripted import scripted, tiny_rag

PEOPLE = {
    "Kestrel gauge": "The Kestrel gauge is a tide gauge that was designed by Ada Kroll.",
    "Ada Kroll": "Ada Kroll (1902-1980) was an engineer from Lindau. Her father was Bruno Weil.",
    "Heron gauge": "The Heron gauge is a rain gauge. Its designer was born in a small town.",
    "Tide gauge": "A tide gauge measures the level of the sea. Many a designer has tried to improve it.",
    "Osprey buoy": "The Osprey buoy was designed by Ivo Sand, who was born in the town of Pula.",
    "Leave": "Staff get 25 days of leave a year.",
    "Contractors": "Contractors get no paid leave.",
    "Canteen": "The canteen opens at eight.",
}
TWO_HOPS = "In which town was the designer of the Kestrel gauge born?"


@pytest.fixture(scope="module")
def rag(tmp_path_factory):
    index = Index(chunk_tokens=40)
    index.add_texts(list(PEOPLE.values()), [{"title": title} for title in PEOPLE], list(PEOPLE))
    licence = tmp_path_factory.mktemp("docs") / "Corvid licence.txt"
    licence.write_text(
        "\n\n".join(f"Clause {n}. " + "The holder keeps every right. " * 4 for n in range(1, 9))
    )
    index.add(licence)
    return tiny_rag(index=index, grounding=None, max_new_tokens=8)


def ask(rag, question, **options):
    with scripted("Well:"):
        return rag.ask(question, **options)


def chat(*turns):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(turns)]


@pytest.mark.parametrize("question", [TWO_HOPS, TWO_HOPS.lower()])
def test_a_question_that_spans_passages_gets_both_in_any_letter_case(rag, question):
    answer = ask(rag, question, max_passages=3)
    assert {"Kestrel gauge", "Ada Kroll"} <= {source.id for source in answer.sources}
    assert len(answer.sources) <= 3 and answer.finish_reason == "stop"


def test_an_easy_question_is_searched_once_and_reads_little(rag):
    answer = ask(rag, "When does the canteen open?")
    assert len(answer.retrievals) == 1 and answer.sources[0].id == "Canteen" and len(answer.sources) <= 2


def test_a_pasted_field_is_not_taken_for_the_question():
    text = "Why does the login fail?\nUser: alice\nError: 403"
    assert Conversation(text).query == text


def test_a_long_log_is_searched_by_its_question_and_its_error():
    log = "\n".join(["step done in 12 ms"] * 60 + ["KeyError: 'tenant'", "exit 1"])
    assert Conversation(f"Why does this fail?\n{log}").query == "Why does this fail? KeyError: 'tenant'"


@pytest.mark.parametrize(
    ("latest", "follows"),
    [
        ("Who runs IT?", False),
        ("Is it allowed to bring a dog?", False),
        ("How long does it take to get a badge?", False),
        ("Parking rules", False),
        ("Is there a gym?", False),
        ("and for contractors?", True),
        ("What about interns?", True),
        ("when was he born?", True),
        ("Can I carry it over?", True),
        ("Why?", True),
    ],
)
def test_a_follow_up_is_searched_with_what_it_refers_to_and_a_new_topic_as_written(latest, follows):
    query = Conversation(chat("How much leave do staff get?", "25 days.", latest)).query
    assert "leave" in query if follows else query == latest


def test_a_follow_up_finds_its_passage(rag):
    answer = ask(rag, chat("How much leave do staff get?", "25 days.", "and for contractors?"))
    assert "Contractors" in {source.id for source in answer.sources}


def test_a_request_to_rework_the_answer_reads_its_passages_and_is_not_refused(rag):
    answer = ask(rag, chat("How much leave do staff get?", "25 days.", "Make it shorter, please."))
    assert answer.finish_reason == "stop" and answer.sources[0].id == "Leave"


@pytest.mark.parametrize("message", ["Hi there!", "thanks", "Thank you so much, bye."])
def test_small_talk_gets_a_reply_with_no_search(rag, message):
    with scripted("Hello."):
        answer = rag.ask(message)
    assert (answer.text, answer.retrievals, answer.claims, answer.warnings) == ("Hello.", [], [], [])


def test_a_summary_reads_the_whole_document_in_order_or_says_that_it_did_not(rag):
    whole = ask(rag, "Summarise the Corvid licence")
    assert [source.text.split(".")[0] for source in whole.sources] == [f"Clause {n}" for n in range(1, 9)]
    part = ask(rag, "Summarise the Corvid licence", max_passages=4)
    assert not whole.warnings and len(part.sources) == 4 and "4 of the document's 8" in part.warnings[0]


def test_a_comparison_reads_both_sides_and_a_list_says_when_more_match(rag):
    compared = ask(rag, "Compare the Osprey buoy and the canteen", max_passages=2)
    assert [source.id for source in compared.sources] == ["Osprey buoy", "Canteen"]
    assert "more match" in ask(rag, "List all the gauges", max_passages=2).warnings[0]


def test_another_language_is_neither_refused_nor_searched_again(rag):
    with scripted("Die Kantine ist ab acht Uhr für alle geöffnet."):
        answer = rag.ask("Wann öffnet die Kantine für uns?", max_new_tokens=60)
    assert (answer.finish_reason, len(answer.retrievals), answer.claims) == ("stop", 1, [])
    assert "English only" in answer.warnings[0]
