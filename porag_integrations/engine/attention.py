"""The attention arithmetic that every kind of step shares."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .backbone import Geometry


def fold(query: Tensor, geometry: Geometry) -> Tensor:
    """[...,H,T,D] -> [...,Hkv,G*T,D]. A group's query heads become rows of one, so each key is read once."""
    return query.reshape(*query.shape[:-3], geometry.num_kv_heads, -1, geometry.head_dim)


def bias_of(visible: Tensor, geometry: Geometry) -> Tensor:
    """A mask [...,T,slots] as the additive one that folded queries need, [...,G*T,slots]."""
    return torch.where(visible, 0.0, -torch.inf).to(geometry.dtype).tile(geometry.group_size, 1)


def attend(query: Tensor, entries: Tensor, bias: Tensor | None, geometry: Geometry, layer: int) -> Tensor:
    """Answer `query` [B,H,T,D] in the same shape, from keys and values [2,B,Hkv,slots,D]."""
    keys, values = entries.unbind()
    output = scaled_dot_product_attention(
        fold(query, geometry), keys, values, bias, scale=geometry.scalings[layer]
    )
    return output.reshape(query.shape)


def by_flash(
    flash: Callable[..., Tensor],
    query: Tensor,
    entries: Tensor,
    scale: float,
    window: int | None,
    **options: Tensor,
) -> Tensor:
    """As `attend`, for the last tokens of a chain, by flash-attn. The answer is [B,T,H,D]."""
    reach = (-1, -1) if window is None else (window - 1, 0)
    tensors = (tensor.transpose(1, 2) for tensor in (query, *entries))
    return flash(*tensors, softmax_scale=scale, causal=True, window_size=reach, **options)


def chain_mask(num_queries: int, num_slots: int) -> Tensor:
    """Each query sees the slots up to its own. torch reserves a tensor for it, so build it once a step."""
    from torch.nn.attention.bias import causal_lower_right

    return causal_lower_right(num_queries, num_slots)


def has_flash_sdpa(device: torch.device, dtype: torch.dtype) -> bool:
    """In a build without it, as on Windows, grouped heads would fall to a kernel that holds every score."""
    return suits_flash(device, dtype) and torch.backends.cuda.is_flash_attention_available()


def suits_flash(device: torch.device, dtype: torch.dtype) -> bool:
    """FlashAttention, torch's own or flash-attn's, needs half precision on an Ampere or newer card."""
    is_half = dtype in (torch.float16, torch.bfloat16)
    return device.type == "cuda" and is_half and torch.cuda.get_device_capability(device)[0] >= 8
