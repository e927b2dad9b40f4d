"""What /metrics reports. No label holds anything that a client wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..results import Answer

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("porag_requests", "Requests for an answer.", ["status"], registry=registry)
        self.active = Gauge("porag_active_requests", "Requests being answered or waiting.", registry=registry)
        self._seconds = Histogram(
            "porag_answer_seconds", "Time to a whole answer.", buckets=_SECONDS, registry=registry
        )
        self._tokens = Counter("porag_tokens", "Tokens of whole answers.", ["kind"], registry=registry)
        self._hops = Counter("porag_hops", "Searches after an answer's first.", registry=registry)

    def record(self, answer: Answer) -> None:
        self._seconds.observe(answer.usage.seconds)
        for kind in ("prompt", "prefilled", "generated"):
            self._tokens.labels(kind).inc(getattr(answer.usage, f"{kind}_tokens"))
        self._hops.inc(sum(retrieval.hop > 0 for retrieval in answer.retrievals))
