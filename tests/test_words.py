import pytest
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations.text.words import (
    answer_words,
    ends_sentence,
    find_names,
    find_words,
    proper_names,
    split_sentences,
    terms,
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("O'Brien's well-known co-op, (really)!", ["O'Brien's", "well-known", "co-op", "really"]),
        ("At 10:30 it cost 1,250.75.", ["At", "10:30", "it", "cost", "1,250.75"]),
        ("Привет, мир", ["Привет", "мир"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),  # Its vowel signs are marks, not letters.
        ("東京タワーはTokyoにある", ["東京", "タワー", "は", "Tokyo", "にある"]),
        (" ... ", []),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert [word.text for word in find_words(text)] == words


@pytest.mark.parametrize("find", [find_words, find_names])
def test_offsets_count_from_the_whole_text_when_a_part_is_searched(find):
    (found,) = find("Oslo, Bergen, Narvik", 5, 13)
    assert (found.text, found.start, found.end) == ("Bergen", 6, 12)


@given(st.lists(st.sampled_from(["Ada", "of", "J", "The", "7", "東京", "'s", ".", " ", " ", " & ", "\n"])))
def test_offsets_give_back_each_word_and_name_and_sentences_lose_nothing(pieces):
    text = "".join(pieces)
    assert all(text[word.start : word.end] == word.text for word in [*find_words(text), *find_names(text)])
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


def test_stop_words_are_no_content_unless_they_are_acronyms():
    words = find_words("Who told us that it’s the WHO or the US in 1948? I don’t")
    assert [word.text for word in words if word.is_content] == ["told", "WHO", "US", "1948"]
    assert [word.text for word in words if word.is_number] == ["1948"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("She met Ludwig van Beethoven in Bonn.", ["Ludwig van Beethoven", "Bonn"]),
        ("It is by J. R. R. Tolkien. Oxford kept it.", ["J. R. R. Tolkien", "Oxford"]),
        ("The Bank of the north", ["Bank"]),
        ("Mira Quell's firm bought Marks & Spencer", ["Mira Quell", "Marks & Spencer"]),
        ("on Apollo 11, Oslo, Bergen", ["Apollo 11", "Oslo", "Bergen"]),
        ("彼は東京にいる", ["彼", "東京"]),
        ("Where is it?", []),
    ],
)
def test_a_name_is_whole_and_takes_nothing_beside_it(text, names):
    assert [name.text for name in find_names(text)] == names


def test_a_first_word_or_an_acronym_is_no_proper_name():
    text = "Staff get a PDF. Managers ask Zorblax. Mira Quell agrees."
    assert proper_names(text) == ["Zorblax", "Mira Quell"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The founders were running", "founder runs"),
        ("CAFÉ in Zürich", "cafe zurich"),
        ("Straße", "STRASSE"),
        ("Quell’s tide-gauge", "quell tide gauges"),
    ],
)
def test_terms_match_across_case_accents_and_inflection(one, other):
    assert terms(one) == terms(other) and len(terms(one)) == len(other.split())


def test_terms_keep_their_order_and_pair_up_characters_without_spaces():
    assert terms("kite 41, not kite 42") == ["kite", "41", "kite", "42"]
    assert terms("北京大学 山") == ["北京", "京大", "大学", "山"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The U.S. isn't a KINGDOM!", ["us", "isnt", "kingdom"]),
        ("3.5 35 -35 −35", ["3.5", "35", "-35", "-35"]),
        ("1990-1995", ["1990", "1995"]),
        ("1,000 12.0 12.05 3,5", ["1000", "12", "12.05", "3,5"]),
        ("１２ 東京", ["12", "東", "京"]),
        ("A", ["a"]),
        ("%", ["%"]),
    ],
)
def test_the_words_by_which_answers_are_compared(text, words):
    assert answer_words(text) == words


@pytest.mark.parametrize(
    "sentences",
    [
        ["Is it far?", "Yes!", "It is 3.5 km."],
        ["Dr. Quell met J. Smith in the U.S. last May.", "They spoke."],
        ['He said "Stop."', "She did (at once.)", "Good."],
        ["The answer is no.", "See No. 5 instead."],
        ["It opened in 2014.", "It grew."],
    ],
)
def test_a_sentence_ends_at_its_mark_but_not_at_an_abbreviation(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_lines_and_chinese_stops_end_sentences_and_list_numbers_do_not():
    assert split_sentences("Steps:\n\n1. Mix it\n2. Bake it") == ["Steps:", "1. Mix it", "2. Bake it"]
    assert split_sentences("他来了。她走了！") == ["他来了。", "她走了！"]
    assert split_sentences(" \n") == []


def test_an_end_is_known_only_once_something_follows():
    assert [ends_sentence("It is 3.", following) for following in ("", "5", " It")] == [False, False, True]
