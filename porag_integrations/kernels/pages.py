"""Giving back the memory of weights that are no longer needed.

transformers maps a whole checkpoint, and every page that was read counts against the process until the last
tensor goes. Beside the packed weights, that would be a second copy of the model.
"""

import ctypes
import mmap

from torch import Tensor


def discard(weight: Tensor) -> None:
    """Nobody may read `weight` afterwards. Where the system has no such call, nothing happens."""
    start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE  # Its neighbours own the outer pages.
    end = (weight.data_ptr() + weight.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if hasattr(mmap, "MADV_DONTNEED") and weight.is_contiguous() and start < end:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
