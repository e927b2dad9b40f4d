"""The attention arithmetic that every kind of step shares."""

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
