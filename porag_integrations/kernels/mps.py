"""One thread at a time on a Mac's GPU. Two abort the process inside Metal (pytorch/pytorch#197805)."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # A search by keyword imports no torch.
    from torch import Tensor

DEVICE_TYPE = "mps"
LOCK = threading.RLock()  # The process's, whatever the model. It is taken before a language model's own.


def is_mps(device: Any) -> bool:
    return str(device).partition(":")[0] == DEVICE_TYPE


def turn_on(device: Any) -> AbstractContextManager[Any]:
    """To be held around all work on the device. Other devices need nothing."""
    return LOCK if is_mps(device) else nullcontext()


def handed_out(tensor: "Tensor") -> "Tensor":
    """For code that goes on to work with it after the turn has ended."""
    return tensor.cpu() if is_mps(tensor.device) else tensor
