"""Log-probabilities of a group's replies, with their common prompt run once.

A RAG prompt is about a hundred times as long as a short reply, and TRL would run it again for each. Here a
group is one row: the prompt, then every distinct reply, each seeing only the prompt and itself. Logits are
computed for the replies alone.
"""

from typing import Any

import torch
from torch import Tensor


def can_share(config: Any, length: int) -> bool:
    """Our mask would override a sliding window, and only SDPA reads it as it is meant."""
    config = config.get_text_config()
    window = getattr(config, "sliding_window", None)
    return config._attn_implementation == "sdpa" and (window is None or length <= window)


def reply_log_probs(
    model: Any, tokens: Tensor, mask: Tensor, reply_width: int, temperature: float
) -> tuple[Tensor, Tensor]:
    """Log-probabilities and entropies [B, reply_width], from prompts padded left and replies padded right."""
    prompt_width = tokens.shape[1] - reply_width
    tokens, twin_of = tokens.masked_fill(mask == 0, -1).unique(dim=0, return_inverse=True)
    prompts, row_of = tokens[:, :prompt_width].unique(dim=0, return_inverse=True)
    prompts = prompts[:, int((prompts >= 0).any(0).int().argmax()) : -1]
    # A reply is fed from the prompt's last token on, which predicts its first.
    fed, wanted = tokens[:, prompt_width - 1 : -1], tokens[:, prompt_width:]
    reply, step = (wanted >= 0).nonzero(as_tuple=True)
    row = row_of[reply]
    in_row = torch.nn.functional.one_hot(row, len(prompts)).cumsum(0)
    slot = in_row.gather(1, row[:, None])[:, 0] - 1
    width = max(int(in_row.max()) if len(row) else 0, 1)

    def packed(start: Tensor, values: Tensor, padding: int) -> Tensor:
        tail = tokens.new_full((len(prompts), width), padding).index_put((row, slot), values)
        return torch.cat((start, tail), 1)

    is_real = prompts >= 0
    owner = packed(torch.where(is_real, -1, -2), reply, -2)  # -1 is the prompt, and -2 padding.
    positions = packed((is_real.cumsum(1) - 1).clamp(min=0), is_real.sum(1)[row] + step, 0)
    visible = ((owner[:, None] == -1) | (owner[:, None] == owner[:, :, None])).tril()
    logits = model(
        input_ids=packed(prompts.clamp(min=0), fed[reply, step], 0),
        attention_mask=visible[:, None],
        position_ids=positions,
        logits_to_keep=width,
        use_cache=False,
    ).logits
    scores = (logits[row, slot].float() / temperature).log_softmax(-1)
    chosen = scores.gather(1, wanted[reply, step][:, None])[:, 0]
    entropy = -(scores.exp() * scores).sum(1)
    empty = scores.new_zeros(wanted.shape)
    return empty.index_put((reply, step), chosen)[twin_of], empty.index_put((reply, step), entropy)[twin_of]
