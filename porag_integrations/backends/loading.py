"""From `Porag`'s arguments to a back end."""

import importlib.util
import warnings
from typing import Any

from ..engine.loading import load_model, model_of_adapter, pick_device
from ..engine.plain_model import PlainModel
from ..errors import MissingExtraError, PoragError
from ..validation import check_number
from .native import NativeBackend
from .plain import PlainBackend
from .protocol import Backend

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
PREFIX_CACHE_BYTES = 1 << 30


def open_backend(
    model: Any,
    *,
    base_url: str | None,
    api_key: str | None,
    cuda_graphs: bool,
    max_batch_size: int,
    max_queue_size: int,
    prefix_cache_bytes: int,
    **loading: Any,
) -> Backend:
    check_number("max_batch_size", max_batch_size, 1, 1024, whole=True)
    check_number("max_queue_size", max_queue_size, 0, whole=True)
    check_number("prefix_cache_bytes", prefix_cache_bytes, 0, whole=True)
    if base_url is not None:
        if not cuda_graphs or prefix_cache_bytes != PREFIX_CACHE_BYTES:
            raise PoragError("The server runs the model, so cuda_graphs and prefix_cache_bytes cannot apply.")
        return _open_remote(model, base_url, api_key, max_batch_size, max_queue_size, loading)
    if api_key is not None:
        raise PoragError("api_key is for a server: pass base_url= too.")
    if model is None:
        model, loading = _unnamed_model(loading)
    loaded = load_model(model, **loading)
    if isinstance(loaded.backbone, PlainModel):
        warnings.warn(loaded.backbone.notice, stacklevel=1)
        if prefix_cache_bytes not in (0, PREFIX_CACHE_BYTES):
            warnings.warn("This model keeps no prefixes, so prefix_cache_bytes cannot apply.", stacklevel=1)
        return PlainBackend(loaded, max_batch_size, max_queue_size)
    return NativeBackend(
        loaded,
        cuda_graphs=cuda_graphs,
        max_batch_size=max_batch_size,
        max_queue_size=max_queue_size,
        prefix_cache_bytes=prefix_cache_bytes,
    )


def _unnamed_model(loading: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """An adapter's own model; or else the default, which a CPU runs in 8 bits unless a precision is given."""
    if loading["adapter"] is not None:
        return model_of_adapter(loading["adapter"]), loading
    if (
        loading["dtype"] is None
        and loading["quantization"] is None
        and pick_device(loading["device"]).type == "cpu"
    ):
        return DEFAULT_MODEL, loading | {"quantization": "w8a8"}
    return DEFAULT_MODEL, loading


def _open_remote(
    model: Any, base_url: str, api_key: str | None, batch_size: int, queue_size: int, loading: dict[str, Any]
) -> Backend:
    if given := [name for name, value in loading.items() if value not in (None, "auto")]:
        raise PoragError(f"The server loads the model, so {', '.join(given)} cannot apply.")
    if not isinstance(model, str | None):
        raise PoragError(f"With base_url, model is a name that the server knows, not {type(model).__name__}.")
    if importlib.util.find_spec("openai") is None:
        raise MissingExtraError("A server as the back end", "remote")
    from .remote import RemoteBackend

    return RemoteBackend(model, base_url, api_key, batch_size, queue_size)
