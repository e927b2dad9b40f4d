from bs4 import BeautifulSoup

from porag_integrations import Answer, Retrieval, Source, Token, ToolCall
from tests.frameworks.handbook import ONE_HOP, QUESTION, RIGHT, TwoHops, guess_until_read
from tests.scripted import scripted, tiny_rag


def test_it_shows_doubt_the_trigger_the_query_and_the_passages():
    with scripted(guess_until_read, unsure=["Oslo"]):
        answer = tiny_rag(index=TwoHops(), retrieval=ONE_HOP).ask(QUESTION)
    page = BeautifulSoup(answer.to_html(QUESTION), "html.parser")
    assert page.h1.text == QUESTION and page.select_one(".text").text == RIGHT
    assert "".join(span.text for span in page.select('.text [title="20%"]')) == "Oslo"
    hop = page.select_one("section.hop")
    assert hop.s.text.endswith("Paris.") and answer.retrievals[1].query in hop.text
    assert hop.select_one(".cited p").text == RIGHT and "c.md, page 7" in hop.text


def test_control_characters_do_not_reach_the_page():
    bad = "a\x1b[2J\x00\x9b\u202eb"
    answer = Answer(bad, "stop", [Source("a", bad)], [Retrieval(bad, 0, "initial", passage_ids=("a",))])
    assert not set(answer.to_html(bad)) & set("\x1b\x00\x9b\u202e")


def test_no_field_can_become_markup():
    bad = "\"'><img src=x onerror=alert(1)></title></style>"
    answer = Answer(
        bad * 2,
        "stop",
        [Source(bad, bad, bad, bad, title=bad, cited=True)],
        [Retrieval(bad, 1, bad, bad, 1, 1, draft=bad, passage_ids=(bad,))],
        warnings=[bad],
        tool_calls=[ToolCall(bad, bad, text=bad)],
        thinking=bad,
        tokens=[Token(2, 9, 0.5)],
    )
    for html in (answer.to_html(bad), answer._repr_html_()):
        assert "<img" not in html and BeautifulSoup(html, "html.parser").select_one(".text").text == bad * 2
