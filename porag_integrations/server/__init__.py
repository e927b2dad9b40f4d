"""An OpenAI-compatible server for a `Porag`. docs/serving.md describes it."""

from importlib.util import find_spec

from ..errors import MissingExtraError

if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
    raise MissingExtraError("The server", "serve")

from .app import create_app
from .requests import ServerLimits

__all__ = ["ServerLimits", "create_app"]
