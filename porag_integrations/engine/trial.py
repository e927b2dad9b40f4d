"""A few tokens, at load, decide what runs a model: our engine if it gives the model's own logits."""

from typing import Any

import torch
from torch import Tensor

from ..errors import PoragError
from .backbone import Backbone, UnsupportedModelError
from .cache import KVCache
from .drafts import ROOT, Guesses
from .packed_step import run_packed
from .plain_model import Memory, PlainModel
from .sampling import Sampling
from .sequence import Sequence, check_finite
from .work import Work

_NUM_TOKENS = 5
# As a share of the logits' spread. Outside float32, another order of additions changes later roundings too.
EXACT, ROUNDED = 1e-3, 0.2
_LACKS = (
    "It runs on transformers' own cache instead, without batching, speculation, prefix reuse, "
    "cache eviction (CRITIC) or anything that reads attention or hidden states (MLAG, reward heads)."
)


def choose_runner(model: Any, borrowed: bool, rounds: bool = False) -> Backbone | PlainModel:
    """`rounds` tells of 8-bit layers of ours, which the model's dtype does not show."""
    if model.config.is_encoder_decoder:
        raise not_causal(model.config, "it is an encoder-decoder")
    if not model.can_generate():
        raise not_causal(model.config, f"{type(model).__name__} does not generate text")
    plain = PlainModel(model, borrowed)
    trial = Trial(plain, rounds)
    try:
        backbone = Backbone(model, borrowed=borrowed)
        trial.check_engine(backbone)
        return backbone
    except UnsupportedModelError as error:
        plain.notice = f"{error} {_LACKS}"
    if not trial.is_causal():
        raise not_causal(model.config, "its tokens see later ones")
    plain.uses_cache = trial.cache_agrees()
    if not plain.uses_cache:
        plain.notice += " That cache failed its trial too, so each new token reads the whole text again."
    return plain


def not_causal(config: Any, reason: str) -> PoragError:
    return PoragError(f"The {config.model_type} model is not a causal language model: {reason}.")


def differences(found: Tensor, expected: Tensor) -> Tensor:
    """Between each row of two logits [T,V], as a share of their spread."""
    found, expected = (logits.float().cpu().nan_to_num(torch.nan, neginf=0) for logits in (found, expected))
    return (found - expected).std(-1) / expected.std(-1).clamp(min=1e-12)


class Trial:
    def __init__(self, plain: PlainModel, rounds: bool = False) -> None:
        model = plain.model
        self._plain = plain
        stride = model.get_input_embeddings().weight.shape[0] // (2 * _NUM_TOKENS + 2)
        self._tokens = [stride * n for n in range(1, _NUM_TOKENS + 1)]
        self._decoys = [token + stride * _NUM_TOKENS for token in self._tokens]
        self._expected = plain.all_logits(self._tokens)
        check_finite(float(self._expected.max()))
        is_exact = plain.device.type == "cpu" and model.dtype == torch.float32
        is_exact = is_exact and not rounds and not getattr(model, "is_quantized", False)
        self._tolerance = EXACT if is_exact else ROUNDED

    def check_engine(self, backbone: Backbone) -> None:
        """The tokens run as a draft tree, with decoys between them.

        So one pass shows a model that mixes neighbours outside attention, or ignores the positions we give.
        """
        draft, path = Guesses(), [ROOT]
        for token, decoy in zip(self._tokens[1:], self._decoys, strict=False):
            draft.add(decoy, path[-1])
            path.append(draft.add(token, path[-1]))
        sequence = Sequence(self._tokens[:1], Sampling(), 1)
        cache = KVCache(backbone.geometry, sequence.meter)
        cache.resize(1 + len(draft.tokens))
        try:
            (outcome,) = run_packed(backbone, [Work(sequence, cache, sequence.tokens, draft, True, 0, None)])
        except Exception as error:  # Each family fails in its own way.
            raise UnsupportedModelError(backbone.model, f"a trial pass failed ({error})") from error
        if not self._agrees(outcome.logits[[node + 1 for node in path]], self._expected):
            raise UnsupportedModelError(backbone.model, "a trial gave other logits than the model's own")

    def is_causal(self) -> bool:
        changed = self._plain.all_logits(self._tokens[:2] + self._decoys[2:])
        return self._agrees(changed[:2], self._expected[:2])

    def cache_agrees(self) -> bool:
        memory = Memory()
        rows = [self._plain.next_logits(self._tokens[:end], memory) for end in range(2, _NUM_TOKENS + 1)]
        return bool(memory.cache) and self._agrees(torch.stack(rows[1:]), self._expected[2:])

    def _agrees(self, found: Tensor, expected: Tensor) -> bool:
        """By the median, since a near-tie can send one token to another expert."""
        return float(differences(found, expected).median()) <= self._tolerance
