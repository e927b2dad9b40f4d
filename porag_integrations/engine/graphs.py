"""Capturing CUDA graphs, by torch's rules."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .backbone import Backbone

T = TypeVar("T")

CAPTURING = threading.RLock()  # torch allows one capture in a process at a time, whatever the model.


def can_capture(backbone: Backbone) -> bool:
    """False for models that read a tensor's value in mid-pass. Their capture would fail, and leak."""
    rope = getattr(backbone.config, "rope_parameters", None) or {}
    by_layer_type = [value for value in rope.values() if isinstance(value, dict)]
    kinds = [parameters.get("rope_type", "") for parameters in (rope, *by_layer_type)]
    if any("dynamic" in kind or kind == "longrope" for kind in kinds):
        return False
    return not getattr(backbone.model, "is_loaded_in_8bit", False)


class CudaRecorder:
    """Records a family of graphs on one stream and into one memory pool.

    They share that stream's cuBLAS workspace, which destroying any of them frees (pytorch/pytorch#193402).
    So they are dropped only all together, and their recorder with them.
    """

    def __init__(self) -> None:
        self._stream: Any = None
        self._pool: Any = None

    def __call__(self, compute: Callable[[], T]) -> Callable[[], T]:
        with CAPTURING:
            if self._stream is None:
                self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            side, main = self._stream, torch.cuda.current_stream()
            side.wait_stream(main)
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.stream(side):  # Unlike `graph`, it puts the stream back after a failure.
                    compute()  # Lazy initialisation must not be captured.
                    # Other threads may be running the embedder on this device.
                    with torch.cuda.graph(graph, self._pool, side, capture_error_mode="thread_local"):
                        outputs = compute()
            finally:
                main.wait_stream(side)

        def replay() -> T:
            graph.replay()
            return outputs

        return replay
