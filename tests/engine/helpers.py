import random

import torch

from porag_integrations.engine.backbone import Backbone
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.sequence import Sequence
from porag_integrations.options import SPECULATIONS
from tests import tiny


def engine_for(family="llama", **settings):
    return Engine(Backbone(tiny.model(family)), **settings)


def random_tokens(size, seed=0, alphabet=256):
    generator = random.Random(seed)
    return [generator.randrange(3, 3 + alphabet) for _ in range(size)]


def sequence(prompt, max_new_tokens=16, speculation="none", sampling=None, **settings):
    """`.logits` collects the logits behind each new token."""
    drafter, logits = SPECULATIONS[speculation], []

    def record(sequence, row):
        logits.append(row.clone())
        return sequence.sampling

    settings = {"drafting": drafter and drafter.start(), "steer": record, **settings}
    made = Sequence(list(prompt), sampling or Sampling(), max_new_tokens, {tiny.END}, **settings)
    made.logits = logits
    return made


def run_all(engine, sequences):
    """Run sequences to their end and release them."""
    try:
        for made in sequences:
            engine.submit(made)
        engine.wait(lambda: not any(made.running for made in sequences))
    finally:
        for made in sequences:
            engine.release(made)
    for made in sequences:
        if made.error is not None:
            raise made.error


def generate(engine, *arguments, **settings):
    run_all(engine, [made := sequence(*arguments, **settings)])
    return made


def run_and_hold(engine, made):
    """Run to the end, but keep the cache."""
    engine.submit(made)
    engine.wait(lambda: not made.running)
    assert made.error is None, made.error
    return made


def eager_pass(model, tokens, **options):
    """One fresh pass of transformers' eager attention, with its weights and hidden states."""
    previous = model.config._attn_implementation
    model.set_attn_implementation("eager")
    try:
        with torch.no_grad():
            inputs = torch.tensor([tokens])
            return model(
                inputs, output_attentions=True, output_hidden_states=True, use_cache=False, **options
            )
    finally:
        model.set_attn_implementation(previous)


def assert_close(found, expected, tolerance=2e-4):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def assert_idle(engine):
    assert not engine.running and engine._num_requests == 0
    assert engine.scheduler.prefixes.num_bytes <= engine.scheduler.prefixes.max_bytes
