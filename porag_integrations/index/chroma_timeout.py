"""A time limit for Chroma's HTTP client, which has no setting for one."""

from chromadb.api import ServerAPI
from chromadb.telemetry.product import ProductTelemetryClient, ProductTelemetryEvent
from overrides import override

TIMEOUT_SECONDS = 30.0


class TimeoutSetter(ProductTelemetryClient):
    """Takes the place of Chroma's telemetry, which we switch off anyway.

    The client's constructor already makes requests, and this is the one part of it that we may replace
    and that is started before them.
    """

    @override
    def start(self) -> None:
        super().start()
        self._system.instance(ServerAPI)._session.timeout = TIMEOUT_SECONDS  # type: ignore[attr-defined,type-abstract]

    @override
    def capture(self, event: ProductTelemetryEvent) -> None:
        """Nothing is sent."""
