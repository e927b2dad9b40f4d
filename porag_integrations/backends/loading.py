"""From `Porag`'s arguments to a back end."""

import warnings
from typing import Any

from ..checks import check_number
from ..engine.loading import load_model
from ..engine.plain_model import PlainModel
from .native import NativeBackend
from .plain import PlainBackend
from .protocol import Backend


def open_backend(
    model: Any,
    *,
    cuda_graphs: bool,
    max_batch_size: int,
    max_queue_size: int,
    prefix_cache_bytes: int,
    **loading: Any,
) -> Backend:
    check_number("max_batch_size", max_batch_size, 1, 1024, whole=True)
    check_number("max_queue_size", max_queue_size, 0, whole=True)
    check_number("prefix_cache_bytes", prefix_cache_bytes, 0, whole=True)
    loaded = load_model(model, **loading)
    if isinstance(loaded.backbone, PlainModel):
        warnings.warn(loaded.backbone.notice, stacklevel=1)
        return PlainBackend(loaded, max_batch_size, max_queue_size)
    return NativeBackend(
        loaded,
        cuda_graphs=cuda_graphs,
        max_batch_size=max_batch_size,
        max_queue_size=max_queue_size,
        prefix_cache_bytes=prefix_cache_bytes,
    )
