"""A transformers model in this process, which its owner may go on using and training between our steps."""

import hashlib
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..kernels import mps

_model_locks: weakref.WeakKeyDictionary[torch.nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


class _WithoutCudnn:
    """On recent cards SDPA prefers cuDNN, which plans each new shape for longer than a step takes.

    The switch is the process's, so the first thread to enter turns it off and the last puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._num_inside = 0
        self._was_enabled = True

    def __enter__(self) -> None:
        with self._lock:
            if self._num_inside == 0:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._num_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._num_inside -= 1
            if self._num_inside == 0:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


_without_cudnn = _WithoutCudnn()


class LocalModel:
    """A `borrowed` model is left as its owner had it."""

    def __init__(self, model: Any, borrowed: bool) -> None:
        self.model = model
        self.borrowed = borrowed
        self.config = model.config.get_text_config()
        self.device: torch.device = model.get_input_embeddings().weight.device
        if self.device.type == "meta" and hasattr(model, "hf_device_map"):
            self.device = torch.device("cpu")  # The weights are offloaded, and accelerate moves the inputs.
        self.context_length: int = getattr(self.config, "max_position_embeddings", None) or 1 << 20
        self._lock = _model_locks.setdefault(model, threading.RLock())

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Hold the model, without dropout or gradients."""
        # Inference mode is faster, but a buffer that is made under it could not be trained again.
        no_gradients = torch.no_grad() if self.borrowed else torch.inference_mode()
        kernels = nullcontext() if self.device.type == "cpu" else _without_cudnn
        with mps.turn_on(self.device), self._lock, no_gradients, kernels:
            # A new adapter is in training mode even on a model that is not.
            training = [m for m in self.model.modules() if m.training] if self.borrowed else []
            for module in training:
                module.training = False
            try:
                yield
            finally:
                for module in training:
                    module.training = True

    def weights_stamp(self) -> str | None:
        """Changes when the owner trains the model or switches its adapter, which outdates cached keys."""
        if not self.borrowed:
            return None
        weights = [weight for weight in self.model.parameters() if not weight.is_meta]
        # Writes through `.data` leave the version counter alone, so sample the values too.
        samples: dict[torch.device, list[Tensor]] = defaultdict(list)
        with mps.turn_on(self.device):
            for weight in weights:
                samples[weight.device].append(weight.data.reshape(-1)[:: weight.numel() // 7 + 1].float())
            values = [value for group in samples.values() for value in torch.cat(group).tolist()]
        adapters = [
            (tuple(m.active_adapters), m.disable_adapters, m.merged, repr(getattr(m, "scaling", None)))
            for m in self.model.modules()
            if hasattr(m, "base_layer") and hasattr(m, "disable_adapters")
        ]
        versions = sum(w._version for w in weights if not w.is_inference())
        return hashlib.sha256(repr((versions, values, adapters)).encode()).hexdigest()[:16]

    def addresses(self) -> int | None:
        """Changes when the owner moves the weights, which outdates CUDA graphs."""
        if not self.borrowed:
            return None
        return hash(tuple(tensor.data_ptr() for tensor in (*self.model.parameters(), *self.model.buffers())))
