"""Sequences that share a prompt read its keys together."""

from unittest.mock import patch

import pytest

from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.siblings import SiblingReader
from tests import tiny
from tests.engine.helpers import assert_close, eager_pass, engine_for, random_tokens, run_all, sequence


@pytest.mark.parametrize("speculation", ["none", "lookup", "lookahead"])
@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2", "mistral"])
def test_each_sibling_gets_the_logits_of_eager_attention(family, speculation):
    shared = random_tokens(120, alphabet=8)
    siblings = [
        sequence(shared + random_tokens(n, seed=n), 6 + n, speculation, Sampling(1.0, key=(n,)))
        for n in range(4)
    ]
    with patch.object(SiblingReader, "attend", autospec=True, side_effect=SiblingReader.attend) as attend:
        run_all(engine_for(family), siblings)
    assert attend.called == (family != "mistral")  # Its sliding window rules sharing out.
    for made in siblings:
        expected = eager_pass(tiny.model(family), made.tokens).logits[0, len(made.prompt) - 1 :]
        for found, wanted in zip(made.logits, expected, strict=False):
            assert_close(found, wanted)
