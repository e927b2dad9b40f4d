"""Where passages stand in a prompt, for each kind of template and adapter."""

from porag_integrations import Passage
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.prompts.layout import build_prompt
from porag_integrations.text.codec import Codec
from tests import tiny

PASSAGES = [
    Passage("a", "Tea is at four.", "/srv/hr/2024/rules.pdf", 3, title="Breaks"),
    Passage("b", "No dogs."),
]
WITH_DOCUMENTS = (
    "{% for d in documents or [] %}<doc {{ d.doc_id }}>{{ d.text }}</doc>{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
)


def prompt_text(template=None, **settings):
    tokenizer = tiny.build_tokenizer()
    tokenizer.chat_template = template or tokenizer.chat_template
    prompt = build_prompt(Conversation("When is tea?", **settings), Codec(tokenizer), PASSAGES)
    text = prompt.encoded.text
    assert [text[slice(*chars)] for chars in prompt.passage_ranges] == [p.titled_text for p in PASSAGES]
    assert text[slice(*prompt.question_range)] == "When is tea?"
    return text


def test_passages_are_set_apart_with_their_folder_file_and_page():
    first = "Breaks: Tea is at four.\n(File: 2024/rules.pdf, page 3)"
    assert f"{first}\n\nNo dogs.\n\nQuestion: When is tea?" in prompt_text()


def test_a_template_with_a_place_for_documents_gets_them_there():
    text = prompt_text(WITH_DOCUMENTS)
    assert text.startswith(
        "<doc 1>File: 2024/rules.pdf, page 3\nBreaks: Tea is at four.</doc><doc 2>No dogs.</doc>"
    )
    assert text.endswith("<user>When is tea?")


def test_an_adapter_of_format_1_gets_the_prompt_that_it_was_trained_with():
    assert prompt_text(WITH_DOCUMENTS, prompt_format=1) == (
        "<system>Use the given facts to answer the question. Be direct and brief."
        "<user>Breaks: Tea is at four.\n\nNo dogs.\n\nQuestion: When is tea?"
    )
