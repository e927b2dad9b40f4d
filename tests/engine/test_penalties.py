"""OpenAI's presence and frequency penalties, against its formula inside transformers' `generate`."""

from collections import Counter

import pytest

from porag_integrations.engine.sampling import Sampling
from tests import tiny
from tests.engine.helpers import engine_for, generate, random_tokens


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.7), (-1.0, -0.2)])
def test_they_count_the_answers_tokens_and_not_the_prompts(presence, frequency):
    prompt = random_tokens(60)

    def penalise(tokens, scores):
        for token, count in Counter(tokens[0, len(prompt) :].tolist()).items():
            scores[0, token] -= presence + frequency * count
        return scores

    expected = tiny.reference(tiny.model(), prompt, 60, logits_processor=[penalise])
    assert expected != tiny.reference(tiny.model(), prompt, 60)
    sampling = Sampling(presence_penalty=presence, frequency_penalty=frequency)
    assert generate(engine_for(), prompt, 60, "lookup", sampling).output == expected
